name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # The script installs Debian's Chromium, as root.
    container: python:3.14-bookworm
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run book
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  # PyTorch makes this environment several gigabytes, so publishing does not wait for it.
  peers:
    runs-on: ubuntu-latest
    container: python:3.14-bookworm
    steps:
      - uses: actions/checkout@v7
      - run: .ci/run peers

  install:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.14", "3.15"]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: make test-package

  publish:
    if: github.event_name == 'push'
    needs: [test, install]
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
