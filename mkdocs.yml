site_name: dpipe
site_description: Decisions by precedent on diffusion maps
strict: true
# Pages link to each other as files, so the site can be read without a server.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]

theme:
  name: material
  font: false  # the reader's own fonts, so that no page asks another host for anything
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., storage]
          options:
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # the estimators list their constructors' parameters
              returns_multiple_items: false
            docstring_section_style: list
            extensions: [docs/option_docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            preload_modules: [dpipe_storage]
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - how-to/example-data.md
      - how-to/fit.md
      - how-to/score.md
      - how-to/decide.md
      - how-to/limits.md
      - how-to/follow.md
      - how-to/text.md
      - how-to/amounts.md
      - how-to/label.md
      - how-to/no-action.md
      - how-to/serve.md
      - how-to/update.md
      - how-to/audit.md
      - how-to/versions.md
      - how-to/schedule.md
      - how-to/cluster.md
      - how-to/buckets.md
      - how-to/lake.md
      - how-to/agents.md
      - how-to/maps.md
      - how-to/groups.md
      - how-to/wavelets.md
      - how-to/values.md
  - Reference:
      - reference/commands.md
      - reference/output.md
      - reference/python.md
      - reference/service.md
      - reference/tables.md
      - reference/schema.md
      - reference/updates.md
      - reference/report.md
      - reference/flows.md
      - reference/store.md
  - Explanation:
      - explanation/method.md
      - explanation/selection.md
      - explanation/spectrum.md
      - explanation/labelling.md
      - explanation/audit.md
      - explanation/refitting.md
      - explanation/monitoring.md
      - explanation/agents.md
      - explanation/groups.md
      - explanation/wavelets.md
      - explanation/values.md
      - explanation/quality.md
      - explanation/performance.md
      - explanation/architecture.md
      - explanation/extending.md
  - Glossary: glossary.md
