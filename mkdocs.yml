site_name: rushlight
site_description: A deep-learning library with PyTorch's Python API over a Rust core
strict: true
theme:
  name: readthedocs
  highlightjs: false
hooks: [tools/write_reference.py]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Getting started: index.md
  - Coming from PyTorch: from-pytorch.md
  - Libraries: libraries.md
  - Differences from PyTorch: differences.md
  - Dtypes: dtypes.md
  - Fourier transforms: fourier.md
  - Special functions: special-functions.md
  - Linear algebra: linear-algebra.md
  - Sparse tensors: sparse.md
  - Function transforms: transforms.md
  - Memory: memory.md
  - The meta device: meta.md
  - Extending tensors: extending.md
  - CUDA: cuda.md
  - Data:
      - Loading data: data.md
      - Images: vision.md
  - Shipping:
      - Checkpoints: checkpoints.md
      - Traced models: shipping.md
      - Optimising for inference: optimizing.md
      - Quantisation: quantization.md
      - Without Python: runtime.md
      - The model file: model-format.md
  - Distributed training: distributed.md
  - Performance: performance.md
  - Profiling: profiling.md
  - Inside:
      - Architecture: architecture.md
      - Reading the source: source.md
      - Testing CUDA: cuda-testing.md
