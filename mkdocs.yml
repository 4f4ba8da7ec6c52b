# `./dev site` builds the manual into dist/site.
site_name: Ketstream
site_dir: dist/site
strict: true
# So that the pages work from a folder too, with no web server.
use_directory_urls: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

theme:
  name: material
  # Otherwise each page would fetch fonts from another site.
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
hooks: [scripts/manual/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [client/python/src]
          options:
            docstring_style: null
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Ketstream: index.md
  - getting-started.md
  - Tutorials:
      - tutorials/pennylane.md
      - tutorials/qiskit.md
      - tutorials/kernel.md
      - tutorials/shared-server.md
  - Using it:
      - pennylane.md
      - qiskit.md
      - python-client.md
      - local.md
      - encodings.md
      - circuits.md
      - measurements.md
      - training.md
      - methods.md
      - gram.md
      - estimators.md
      - command.md
      - from-qdp.md
      - cpp-client.md
      - performance.md
  - Running a server:
      - operations.md
      - deployment.md
      - protocol.md
      - SECURITY.md
  - Reference:
      - reference/python.md
      - reference/command.md
      - reference/flags.md
      - reference/protocol.md
      - CHANGELOG.md
  - Changing it:
      - CONTRIBUTING.md
      - development.md
      - architecture.md
