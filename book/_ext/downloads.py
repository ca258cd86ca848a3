"""End each chapter's page with a link to its notebook, and to what the reader needs in order to run it."""

from importlib.metadata import version

from docutils import nodes
from sphinx.application import Sphinx

INSTALLATION_PAGE = "book/reference/running"


def add_download_link(app: Sphinx, document: nodes.document, name: str) -> None:
    if not name.removeprefix("book/")[0].isdigit() or INSTALLATION_PAGE not in app.env.found_docs:
        return
    # Sphinx publishes each page's source, and a chapter's source is its notebook with the outputs stored.
    notebook = f'<a href="../_sources/{name}.ipynb" download>Download this chapter as a notebook</a>'
    installation_link = f'<a href="{app.builder.get_relative_uri(name, INSTALLATION_PAGE)}">what to install</a>'
    paragraph = f'<p class="run-it">{notebook} to run it and change it, and see {installation_link}.</p>'
    document += nodes.raw("", paragraph, format="html")


def substitute_wheel_name(app: Sphinx, name: str, source: list[str]) -> None:
    """The playground publishes the package's wheel with the site."""
    if name == INSTALLATION_PAGE:
        source[0] = source[0].replace("{wheel}", f"mlemap-{version('mlemap')}-py3-none-any.whl")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", substitute_wheel_name)
    app.connect("doctree-resolved", add_download_link)
    return {"parallel_read_safe": True}
