site_name: halfstep
site_description: Solve variational inequalities with nothing to tune
theme:
  name: readthedocs
strict: true
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            merge_init_into_class: true
            inherited_members: [prox, base_weights, averaged_weights]
            filters: ["!^_", "!^(bind.*|cost|get_host_matrix|split_blocks)$"]
            docstring_options:
              warnings: false
nav:
  - index.md
  - tutorial.md
  - gallery.md
  - Guides:
      - solving.md
      - minmax.md
      - constraints.md
      - complementarity.md
      - sparse.md
      - pyomo.md
      - games.md
      - logit.md
      - markov.md
      - traffic.md
      - noise.md
      - pytorch.md
      - jax.md
      - optax.md
      - analysis.md
  - Reference:
      - sets.md
      - success.md
      - methods.md
      - command-line.md
      - reference.md
      - limits.md
  - Background:
      - algorithms.md
      - paper.md
      - benchmarks.md
      - architecture.md
