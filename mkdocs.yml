site_name: loglin
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            filters: ["!^_", "!^of$"]
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
nav:
  - index.md
  - tutorial.md
  - data.md
  - Paired comparisons:
      - models.md
      - catalogue.md
      - examples.md
      - uncertainty.md
      - random.md
      - rankings.md
      - league.md
      - rugby.md
      - case-study.md
      - ratings.md
  - The engine:
      - regression.md
      - equations.md
      - formulas.md
      - terms.md
      - from-r.md
  - Reference:
      - api.md
      - methods.md
      - limits.md
      - benchmarks.md
      - architecture.md
