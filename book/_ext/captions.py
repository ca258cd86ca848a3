"""Make one HTML figure of the outputs of `mlemap.figures`: a picture with alt text, its caption, any live data."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.transforms.post_transforms import SphinxPostTransform


def _index_by_mime_type(output: nodes.Element | None) -> dict[str, nodes.Element]:
    if not isinstance(output, nodes.container) or output.get("nb_element") != "mime_bundle":
        return {}
    return {child["mime_type"]: child for child in output.children}


class Captions(SphinxPostTransform):
    default_priority = 3  # before MyST-NB keeps one type of each output and drops the alt text

    def run(self, **kwargs: object) -> None:
        for output in list(self.document.findall(nodes.container)):
            image_outputs = _index_by_mime_type(output)
            if "image/png" not in image_outputs:
                continue
            following = output.next_node(descend=False, siblings=True)
            caption = _index_by_mime_type(following)
            if "text/markdown" not in caption:
                continue
            image = image_outputs["image/png"][0]
            image["alt"] = image_outputs["text/plain"].astext()
            caption_node = nodes.caption("", "", *caption["text/markdown"][0].children)
            output.parent.remove(following)
            figure = nodes.figure("", image, caption_node)
            following = output.next_node(descend=False, siblings=True)
            if (live := _index_by_mime_type(following).get("text/html")) and "data-live" in live.astext():
                figure.insert(1, nodes.raw("", live.astext(), format="html"))
                output.parent.remove(following)
            self.document.set_id(figure)
            output.replace_self(figure)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_post_transform(Captions)
    return {"parallel_read_safe": True}
