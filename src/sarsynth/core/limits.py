"""The documented limits on requests, uploads and datasets."""

MIN_SIDE = 64  # pixels, of a generated slice
MAX_SIDE = 2048  # pixels, of a generated slice
MAX_BOXES = 1000  # in one generated slice
MAX_CLASSES = 256  # distinct class names
MAX_TAGS = 4096  # distinct tags
MAX_SLICES = 100_000  # produced by one job
MAX_TOTAL_BOXES = 2_000_000  # in all slices of one job
MAX_SEED = 2**48
MAX_COORDINATE = 100_000  # pixels, in a requested box
MAX_PIXELS = 2**30  # in one image file
MAX_JSON_BYTES = 32 * 2**20  # of one request body
MAX_JSON_VALUES = 1_000_000  # in one request body; a box with an angle and a label is 7 values
MAX_JSON_OBJECT_KEYS = 100  # in one object of a request body
LARGE_JSON_BYTES = 2**20  # a longer body counts toward MAX_CONCURRENT_LARGE_REQUESTS
MAX_CONCURRENT_LARGE_REQUESTS = 3  # each takes up to 0.4 GB; further ones wait
MAX_VALIDATION_ERRORS = 20  # reported for one request
MAX_UPLOAD_BYTES = 32 * 2**30
MAX_UNPACKED_BYTES = 64 * 2**30  # of one zip file after extraction
MAX_ZIP_MEMBERS = 1_000_000
MAX_FILE_NAME_BYTES = 255  # one path component in UTF-8, the limit of common file systems
MAX_ZIP_PATH_DEPTH = 100  # path components
MAX_WAIT_SECONDS = 300  # for which one request may block until its job ends
