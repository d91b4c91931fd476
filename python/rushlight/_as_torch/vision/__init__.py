"""What the real torchvision needs in order to run on rushlight, and what makes its datasets load natively."""
