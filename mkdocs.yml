site_name: convsel
site_description: Convolution on any OpenCL device, with a reason for the method it picks
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

nav:
  - index.md
  - Using layers:
      - guide.md
      - family.md
      - gpu.md
      - mobile.md
      - commands.md
      - coming-from-acl.md
  - Front ends:
      - torch.md
      - torch-compile.md
      - networks.md
      - quantized-networks.md
      - export.md
      - integrations.md
      - scipy.md
  - Speed and accuracy:
      - methods.md
      - selection.md
      - tuning.md
      - performance.md
      - faults.md
  - Reference:
      - api.md
      - reference/convsel.md
      - reference/grad.md
      - reference/testing.md
      - reference/torch.md
      - reference/onnx.md
      - reference/scipy.md
      - reference/signal.md
      - architecture.md

validation:
  omitted_files: warn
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
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # tests/test_docstrings.py compares the arguments with the real signatures, which
            # static analysis cannot see for pydantic's dataclasses.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
