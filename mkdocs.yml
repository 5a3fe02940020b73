# Zensical reads this file. `make docs` first runs docs/collect.py, which fills `docs_dir`.
site_name: stream-store
site_description: Seeded task streams for continual learning, from frozen features
docs_dir: build/manual

theme:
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
  - Start: [Overview: index.md, tutorial.md, own-method.md]
  - "How to: features": [own-data.md, encoders.md, plugins.md, extraction.md, offline.md, pipeline.md]
  - "How to: streams": [streams.md, time.md, gaps.md, training.md, other-tools.md, remote.md]
  - "How to: experiments": [baselines.md, detectors.md, compare.md, sharing.md, report.md, classifier.md]
  - Explanations: [how-streams-work.md, scores.md]
  - Results: [class-incremental.md, The two papers: results.md, shortcut.md, benchmarks.md]
  - Reference:
      - reference/commands.md
      - reference/options.md
      - reference/python.md
      - reference/returned.md
      - reference/learners.md
      - reference/detectors.md
      - differences.md
      - datasets.md
      - reference/dataset-files.md
      - input-files.md
      - reference/encoder-details.md
      - reference/extraction-details.md
      - reference/stream-details.md
      - reference/loader-details.md
      - reference/evaluation-details.md
      - messages.md
      - store-format.md
      - glossary.md
  - Development: [architecture.md, reference/internals.md, CONTRIBUTING.md, licence.md]
