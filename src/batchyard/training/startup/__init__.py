"""On the PYTHONPATH of PyTorch members, whose Python runs `sitecustomize` first. It must hold no other module."""
