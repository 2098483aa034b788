site_name: nnquery
site_description: Aggregate queries over rows whose value is missing, in Polars and DuckDB
use_directory_urls: false # so that site/index.html works with no server

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site; Pygments does it at build time

nav:
  - Getting started: index.md
  - Queries:
      - queries.md
      - matching.md
      - kept-match.md
      - models.md
      - surveys.md
      - expressions.md
      - polars-steps.md
      - covariates.md
      - messy-data.md
  - Trusting an answer:
      - uncertainty.md
      - coverage.md
      - accuracy.md
      - diagnostics.md
  - SQL:
      - pipelines.md
      - sql.md
      - sql-functions.md
      - command.md
  - Machine learning:
      - shift.md
      - density-ratios.md
  - Speed and scale:
      - speed.md
      - scale.md
  - Reference:
      - limits.md
      - migrating.md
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
