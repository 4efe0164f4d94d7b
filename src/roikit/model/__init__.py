"""One Faster R-CNN for every preset: backbone, RPN, pooling and head."""
