"""The site's settings. Its source is the repository's root, so that pages link as they do in a clone."""

project = "keras_fairpre"
root_doc = "docs/index"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "docs/**",
    "export/README.md",
    "keras_fairpre/datasets/CREDITS.md",
]
exclude_patterns = [".*", "build", "**/node_modules"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
