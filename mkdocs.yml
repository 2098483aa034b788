site_name: nnquery
site_description: Aggregate queries over rows whose value is missing, in Polars and DuckDB
use_directory_urls: false # so that site/index.html works with no server

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site; Pygments does it at build time

nav:
  - Getting started: index.md
  - Guides:
      - surveys.md
      - covariates.md
      - pipelines.md
      - shift.md
      - messy-data.md
      - models.md
      - kept-match.md
      - migrating.md
  - Trusting an answer:
      - uncertainty.md
      - diagnostics.md
      - accuracy.md
      - coverage.md
  - Speed and scale:
      - speed.md
      - scale.md
  - Reference:
      - queries.md
      - matching.md
      - expressions.md
      - polars-steps.md
      - sql.md
      - sql-functions.md
      - command.md
      - density-ratios.md
      - limits.md
      - reference.md
      - architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
