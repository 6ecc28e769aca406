"""Defaults that a setting, a function and a command's help share. It imports nothing, so help is instant."""

# Training
METHOD = "supervised"
BACKBONE = "conv4"
IMAGE_SIZE = 32
STEPS = 1000
BATCH = 64
OPTIMISER = "adam"
LEARNING_RATE = 1e-3
FINE_TUNING_RATE = 1e-5
TRANSFORMER_RATE = 1e-4
WEIGHT_DECAY = 0.05
LAYER_DECAY = 0.75
VALIDATE_EVERY = 250
VALIDATION_EPISODES = 200
PRECISION = "float32"
PRECISIONS = (PRECISION, "bfloat16")
CHECKPOINT_SECONDS = 30
INNER_STEPS = 5
INNER_RATE = 0.01
BETA = 0.6
SVM = "jax"

# Episodes (Chen et al. 2019) and tasks (Hu et al. 2023)
WAY = 5
SHOT = 1
TRAINING_QUERY = 16
TEST_QUERY = 15
EPISODES = 600
MOST_EPISODES = 10**6
TASKS = 2400
TRAIN_TASKS = 10_000
VALIDATION_TASKS = 400

# Pretrained models
PRETRAINED_SIZE = 224
ENCODER = "facebook/dinov2-small"
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TFIDF = "tfidf"
PROBE = "timm/resnet18.a1_in1k"
CLIP = "openai/clip-vit-base-patch32"
TASK2VEC_TASKS = 200
HEAD = "auto"
HEADS = (HEAD, "linear", "kernel", "prototypes")
RANK_BY = "accuracy"
MAX_ROWS = 5000
SUBSAMPLES = 20
FALSE_ALARMS = 0.05
POOL_ROWS = 20_000
RANDOM_SHARE = 0.2

# Rows in the terminal
TOP_LABELS = 10
TOP_TASKS = 5
TOP_ATTRIBUTES = 15
