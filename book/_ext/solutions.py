"""An opened solution shows its answer first, and the code behind it in a fold of its own."""

from docutils import nodes
from myst_nb.sphinx_ import HideCodeCellNode, HideInputCells
from sphinx.application import Sphinx
from sphinx.transforms.post_transforms import SphinxPostTransform


class AnswerFirst(SphinxPostTransform):
    default_priority = HideInputCells.default_priority + 1
    formats = ("html",)

    def run(self, **kwargs: object) -> None:
        cells = [cell for cell in self.document.findall(nodes.container) if "tag_solution" in cell["classes"]]
        for fold in (child for cell in cells for child in cell.children):
            if isinstance(fold, HideCodeCellNode) and len(fold.children) > 1:
                code = HideCodeCellNode(prompt_show="Show the code", prompt_hide="Hide the code")
                code["classes"].append("above-input")
                code.append(fold.pop(0))
                fold.append(code)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_post_transform(AnswerFirst)
    return {"parallel_read_safe": True}
