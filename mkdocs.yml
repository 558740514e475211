site_name: nextword
theme:
  name: mkdocs
  highlightjs: false  # which would be fetched from elsewhere
  navigation_depth: 3
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions: [tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [framework]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            docstring_options: {warnings: false}
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Exploring models in a browser: explore.md
      - Surprisal: surprisal.md
      - Reading research: reading.md
      - Training: training.md
      - Studies: studies.md
      - Probes: probes.md
      - Ensembles and distillation: objectives.md
      - Large corpora and several devices: scaling.md
      - Tagging, translation and other tasks: tasks.md
      - Writing a plugin: writing-a-plugin.md
      - Pretrained models: pretrained.md
      - Masked models: masked.md
      - Vectors: vectors.md
      - Export and benchmarks: export.md
      - N-gram models: kenlm.md
  - Reference:
      - Commands: commands.md
      - Data: data.md
      - How perplexity is counted: perplexity.md
      - Detailed rules: rules.md
      - Plugins: plugins.md
      - Python API: api.md
      - Reliability and limits: reliability.md
      - Architecture: architecture.md
  - Results:
      - The papers' claims: results.md
      - Performance: performance.md
      - Published recipes: recipes.md
