- id: mlemap-check
  name: mlemap check
  description: Find false steps in the maths of Markdown, LaTeX, reStructuredText and notebook files.
  entry: mlemap check
  language: python
  files: (?i)\.(md|markdown|myst|qmd|rmd|tex|ltx|rst|ipynb)$
  # One process sees all the files, so that a chapter is checked through the file that includes it.
  require_serial: true
