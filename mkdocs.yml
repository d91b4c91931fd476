site_name: rushlight
site_description: A deep-learning library with PyTorch's Python API over a Rust core
strict: true
theme:
  name: readthedocs
  highlightjs: false
hooks: [tools/include_root_pages.py, tools/write_reference.py]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start here:
      - Getting started: index.md
      - Coming from PyTorch: from-pytorch.md
      - Libraries: libraries.md
      - Differences from PyTorch: differences.md
      - Platforms: platforms.md
      - Performance: performance.md
      - Security: security.md
  - Guides:
      - Fine-tune a model: guides/fine-tune.md
      - Make a model small and fast: guides/small-and-fast.md
      - Ship a model without Python: guides/ship.md
      - Find a memory leak: guides/find-a-leak.md
      - Train on several machines: guides/several-machines.md
  - Training:
      - Loading data: data.md
      - Vision: vision.md
      - Checkpoints: checkpoints.md
      - Memory: memory.md
      - Profiling: profiling.md
      - CUDA: cuda.md
      - Distributed training: distributed.md
  - Deployment:
      - Tracing and exporting a model: shipping.md
      - Optimising for inference: optimizing.md
      - Quantisation: quantization.md
      - Running without Python: runtime.md
      - The model file: model-format.md
  - Tensors and mathematics:
      - Dtypes: dtypes.md
      - Sparse tensors: sparse.md
      - The meta device: meta.md
      - Linear algebra: linear-algebra.md
      - Fourier transforms: fourier.md
      - Special functions: special-functions.md
      - Function transforms: transforms.md
      - Extending tensors: extending.md
  - Development:
      - Contributing: CONTRIBUTING.md
      - Architecture: architecture.md
      - Adding an operation: adding-operations.md
      - Reading the source: source.md
      - Testing CUDA: cuda-testing.md
      - Changelog: CHANGELOG.md
