site_name: flwr-freerider
site_description: Free-rider defence for Flower
site_dir: build/site
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
not_in_nav: |
  /results/
  /examples/
  /flwr_freerider/
  /LICENSE.md
  /hooks.py.md
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, flwr_freerider]

theme:
  name: material
  font: false  # it would be fetched from another host
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: indigo}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo}
extra_css: [site.css]
extra:
  polyfills: [iframe-worker.js]  # without a file of this name, `offline` fetches one

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            heading_level: 3
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Home: index.md
      - install.md
  - Tutorials:
      - tutorials/first-rider.md
      - tutorials/consortium.md
  - Guides:
      - your-project.md
      - report.md
      - withhold.md
      - contribution.md
      - trees.md
      - audit.md
      - simulation.md
      - gpu.md
      - deployment.md
      - research.md
  - How it works:
      - detection.md
      - threat-model.md
  - Reference:
      - glossary.md
      - guard.md
      - options.md
      - data.md
      - formats.md
      - api.md
      - CHANGELOG.md
  - Results:
      - Detection and contribution: results.md
      - performance.md
  - Development:
      - CONTRIBUTING.md
      - architecture.md
