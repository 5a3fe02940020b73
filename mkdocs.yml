site_name: stream-store
site_description: Seeded task streams for continual learning, from frozen features
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme:
  name: material
  font: false  # so that the site fetches nothing
  features: [content.code.copy, navigation.sections, navigation.footer]

extra_css: [style.css]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # some signatures and docstrings are put together on import
            extensions: [docs/docstrings.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_", "!^(share_among_workers|is_finished|position)$"]  # those three are internal
            docstring_options: {warnings: false}

nav:
  - Start: [index.md, tutorial.md, glossary.md]
  - Data: [datasets.md, own-data.md, plugins.md, extraction.md, pipeline.md]
  - Streams: [streams.md, class-incremental.md, time.md, gaps.md, training.md]
  - Experiments: [baselines.md, compare.md, sharing.md, scores.md, report.md]
  - Findings: [results.md, shortcut.md, benchmarks.md]
  - Reference:
      - reference/commands.md
      - reference/options.md
      - reference/python.md
      - reference/returned.md
      - reference/learners.md
      - reference/detectors.md
      - messages.md
      - store-format.md
  - Project: [architecture.md, CONTRIBUTING.md, licence.md]
