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
  - Jobs:
      - models.md
      - judges.md
      - league.md
      - time.md
      - rankings.md
      - regression.md
  - Reference:
      - data.md
      - catalogue.md
      - equations.md
      - formulas.md
      - terms.md
      - uncertainty.md
      - random.md
      - from-r.md
      - methods.md
      - limits.md
      - api.md
      - architecture.md
  - evidence.md
