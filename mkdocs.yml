site_name: toolrail
site_description: Plain Python functions in, safe LLM tool calls out, with any provider.
site_dir: build/site
use_directory_urls: false

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [manual/hooks.py]
not_in_nav: /source/
plugins: [search]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # The same anchors as GitHub's.
  - pymdownx.superfences:
      custom_fences:
        - { name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format '' }

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides by task:
      - fastapi.md
      - django.md
      - frameworks.md
      - migrating.md
      - transactions.md
      - untrusted.md
      - scripts.md
      - gateway.md
      - openapi.md
      - frontends.md
      - testing.md
      - control.md
      - records.md
      - scaling.md
  - Topics:
      - tools.md
      - execution.md
      - agent.md
      - approvals.md
      - journal.md
      - guarantees.md
      - providers.md
      - long-runs.md
      - strict.md
      - search.md
      - mcp.md
      - service.md
      - login.md
      - console.md
  - Reference:
      - Python API:
          - All names: reference.md
          - reference/tools.md
          - reference/calls.md
          - reference/agent.md
          - reference/policies.md
          - reference/errors.md
          - reference/testing.md
          - reference/service.md
          - reference/integrations.md
      - cli.md
      - reference/commands.md
      - http.md
      - reference/routes.md
      - lint.md
      - performance.md
      - architecture.md
