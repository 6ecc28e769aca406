"""Defaults that several modules share. It imports nothing, so help is instant."""

# Training
BACKBONE = "conv4"
IMAGE_SIZE = 32
TUNING_BATCH = 16
BATCH = 64
OPTIMISER = "adam"
VALIDATE_EVERY = 250
PRECISION = "float32"
PRECISIONS = (PRECISION, "bfloat16")
CHECKPOINT_SECONDS = 30
INNER_STEPS = 5
INNER_RATE = 0.01
BETA = 0.6

# Episodes (Chen et al. 2019) and tasks (Hu et al. 2023)
WAY = 5
TRAINING_QUERY = 16
TEST_QUERY = 15
EPISODES = 600
MOST_EPISODES = 10**6
TASKS = 2400
TRAIN_TASKS = 10_000

# Pretrained models
PRETRAINED_SIZE = 224
ENCODER = "facebook/dinov2-small"
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TFIDF = "tfidf"
PROBE = "timm/resnet18.a1_in1k"
CLIP = "openai/clip-vit-base-patch32"
HEAD = "auto"
HEADS = (HEAD, "linear", "kernel", "prototypes")
MAX_ROWS = 5000
FALSE_ALARMS = 0.05

# Rows in the terminal
TOP_LABELS = 10
TOP_TASKS = 5
TOP_ATTRIBUTES = 15
