"""Input above these sizes is rejected. Each limit is far above real use."""

PIXELS_PER_IMAGE = 160_000_000
OBJECTS_PER_IMAGE = 100_000
LABEL_FILE_BYTES = 64 * 2**20  # one image's XML or text, a split list, a config
JSON_FILE_BYTES = 4 * 2**30
PROPOSAL_FILE_BYTES = 16 * 2**30  # a pickle or a MATLAB file; our own is mapped, and has no limit
CAFFE_FILE_BYTES = ONNX_FILE_BYTES = 2 * 2**30  # the most that protobuf can hold
FOLDER_DEPTH = 12
CLASSES = 100_000
BATCH_SIZE = 4096
WORKERS = 256
PREVIEW_IMAGES = 256
PROPOSALS_PER_IMAGE = 30_000
