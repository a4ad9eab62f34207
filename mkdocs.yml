site_name: Demur
site_description: Decides whether to act on a model's output, under a stated statistical guarantee
use_directory_urls: false # so that the built pages can also be read straight from disk

theme:
  name: material
  font: false # the theme would load its fonts from another host
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey, accent: blue }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey, accent: blue }
  features: [content.code.copy, navigation.footer, search.highlight]
extra_css: [site.css]

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/{}]+|\.(?!\d)' # so that a search finds a name inside a route or a call

markdown_extensions:
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Quick start: index.md
  - Guides:
      - guides/classifier.md
      - guides/regression.md
      - guides/chat-model.md
      - guides/detector.md
      - guides/segmentation.md
      - guides/robot.md
      - guides/controller.md
      - guides/report.md
      - guides/no-labels.md
      - guides/feedback.md
      - guides/drift.md
      - guides/in-process.md
      - guides/deploy.md
  - Reference:
      - Overview: reference/index.md
      - reference/glossary.md
      - Promises:
          - reference/guarantees.md
          - reference/calibrations.md
          - reference/feedback.md
          - reference/audit.md
          - reference/adaptive.md
          - reference/learned.md
          - reference/methods.md
      - Calling Demur:
          - reference/api.md
          - reference/client.md
          - reference/engine.md
          - reference/files.md
          - reference/reports.md
      - Classifiers and numbers:
          - reference/scores.md
          - reference/fusion.md
      - Images:
          - reference/detections.md
          - reference/pixels.md
          - reference/mutation.md
      - Language models:
          - reference/gateway.md
          - reference/samples.md
          - reference/model-replies.md
          - reference/claims.md
          - reference/text-models.md
      - Robots:
          - reference/episodes.md
          - reference/monitor.md
          - reference/episode-files.md
          - reference/streaming.md
      - Running Demur:
          - reference/server.md
          - reference/store.md
          - reference/limits.md
          - reference/performance.md
          - reference/containers.md
          - reference/pages.md
          - reference/metrics.md
  - benchmarks.md
  - development.md
