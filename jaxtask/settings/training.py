"""The settings of a training run."""

import math
import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least, require_at_most
from jaxtask.settings import require_choice
from jaxtask.settings.parts import ROLES, Part, as_part, is_module, is_part, unpacked

if TYPE_CHECKING:
    from jaxtask.methods.table import MethodSpec

UNIFORM = "uniform"
_MOST_IN_A_STEP = 2**17
_FEWEST_QUERIES = 5
_POSITIVE = "epochs learning_rate decay_epochs inner_rate wide_scale layer_decay test_inner_rate"


@dataclass(frozen=True)
class TrainSettings:
    """How to train. None means a default that depends on the method or the data; a run records its value.

    The ``method``, ``backbone``, ``sampler`` and ``optimiser`` may each be your own factory, as the function
    itself or as "module:function". It gets any setting that it takes by name, and its ``options``.

    Attributes:
        method: The training method: supervised, a few-shot method (protonet, matchingnet, relationnet, maml,
            baseline++ or apnet), a few-shot classifier (simpleshot, logistic, ridge, bdcspn, laplacianshot,
            tim, alpha-tim or ptmap), or your own as module:function.
        backbone: The backbone. To train from scratch: conv4, resnet12, resnet18, resnet34, resnet50 or
            resnet101 (add v2 to the last four for pre-activation), or your own as module:function. To start
            from pretrained weights: a Hugging Face name, a folder of weights or a run. With ``freeze``, also
            tfidf or a file of embeddings. Default: conv4; for text or with ``freeze``, the encoder that
            estimate uses. In Python, a frozen run also takes an array, or any other model that
            ``extract_features`` takes.
        image_size: The input's width and height, in pixels. Default: 32, or a pretrained model's own.
        steps: The total number of training steps. Default: 1,000; for text, 4 epochs but at least 100 steps.
        epochs: Train for this many epochs instead of ``steps``.
        task: The label column to learn; several need ``freeze``. Default: the class column, or the folder
            names.
        way: The number of classes in an episode.
        shot: The number of support images per class.
        query: The number of query images per class. Default: 16, or as few as 5 for small classes.
        batch_size: The number of images or episodes per step, over all devices. Default: 64 images (16 for
            baseline++), 16 texts, or 1 episode (4 for maml).
        augmentation: The data augmentation: none, shift, shift-flip, crop-flip, mild, standard or hu.
            Default: shift-flip for colour images, shift for grey ones.
        optimiser: The optimiser: adam, adamw, sgd (with momentum 0.9), or your own as module:function.
            Default: adam, or adamw to fine-tune a transformer.
        learning_rate: The peak learning rate. Default: 0.001 from scratch, 0.00001 to fine-tune, or 0.0001 to
            fine-tune a transformer with adamw; for text, 0.00015 or less for a wide model.
        decay_epochs: Divide the learning rate by 10 every N epochs.
        validate_every: The number of steps between validations, if the data has a val split.
        validation_episodes: The number of episodes per validation. They are the same each time.
        bfloat16: The backbone multiplies in bfloat16. Weights stay float32.
        seed: The random seed, for the weights, the batches and the augmentation, but not the splits.
        skip_unreadable: Skip unreadable images instead of stopping.
        transductive: Whether MAML and RelationNet normalise an episode's queries together, as published.
            Default: transductive.
        scaled: Whether ProtoNet scales its distances to learn faster; its paper does not. Default: scaled.
        first_order: Use first-order MAML, without second derivatives.
        inner_steps: The number of MAML's steps on the support set.
        inner_rate: MAML's learning rate on the support set.
        beta: The weight of APNet's attribute loss.
        parts: Whether APNet uses part locations. Default: yes, if the data has them.
        freeze: Freeze the backbone, and learn only from its embeddings, which are computed once.
        own_framing: At its own size, a pretrained backbone frames images in its own way. A run records this
            where ``image_size`` was not given.
        mxnet_stem: A ResNet V2 with random weights has MXNet's stem.
        grid: Conv4 is Hu et al.'s, whose map is averaged to this many cells per side.
        two_logits: APNet has two logits per attribute.
        wide_scale: The scale of Baseline++'s cosines above 200 classes.
        test_inner_rate: MAML's inner rate outside training; by default the same.
        draw_val: Set aside a validation split if the data has none.
        head: The classifier to fit on frozen embeddings: linear, kernel, prototypes, or auto to choose by
            cross-validation.
        split: With ``freeze``, the split to fit on, or 'all'. 'train' also sets test rows aside if there are
            none. Default: all rows that the data does not set aside or, if the backbone is a run on this
            task, all that it has not learned.
        schedule: The learning rate schedule: constant, cosine with a warm-up over a tenth of the steps, or
            halving every 2,000 steps. Default: constant, or cosine to fine-tune a transformer.
        weight_decay: The weight decay, which shrinks the kernels. Default: 0.05 with adamw, otherwise none.
        layer_decay: When fine-tuning a transformer, each block's learning rate is this factor times that of
            the block above. Default: 0.75, or 1 for text.
        keep_copies: Treat duplicates as independent rows, instead of keeping them in the same fold or split.
        sampler: How to draw training episodes: uniform, or your own module:function. Default: uniform.
        options: Plain values for the other arguments of the parts' factories, such as ``{"width": 16}``. If
            two parts take one name, write "backbone.width". A run records them in that form.
        recompute_statistics: Whether BatchNorm's statistics are recomputed before weights are validated or
            kept. Default: yes, but the papers' presets keep the running averages.
        train_way: The number of classes in a training episode, if it differs from ``way``.
        validate: Whether to keep the weights that do best on the val split. If not, the last are kept.
    """

    method: str = "supervised"
    backbone: str | None = None
    image_size: int | None = None
    steps: int | None = None
    epochs: float | None = None
    task: str | tuple[str, ...] | None = None
    way: int = defaults.WAY
    shot: int = 1
    query: int | None = None
    batch_size: int | None = None
    augmentation: str | None = None
    optimiser: str | None = None
    learning_rate: float | None = None
    decay_epochs: float | None = None
    validate_every: int = defaults.VALIDATE_EVERY
    validation_episodes: int = 200
    bfloat16: bool = False
    seed: int = 0
    skip_unreadable: bool = False
    transductive: bool = True
    scaled: bool = True
    first_order: bool = False
    inner_steps: int = defaults.INNER_STEPS
    inner_rate: float = defaults.INNER_RATE
    beta: float = defaults.BETA
    parts: bool | None = None
    freeze: bool = False
    own_framing: bool = False
    mxnet_stem: bool = False
    grid: int | None = None
    two_logits: bool = False
    wide_scale: float = 2.0
    test_inner_rate: float | None = None
    draw_val: bool = False
    head: str = defaults.HEAD
    split: str | None = None
    schedule: str | None = None
    weight_decay: float | None = None
    layer_decay: float | None = None
    keep_copies: bool = False
    sampler: str | None = None
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    recompute_statistics: bool = True
    train_way: int | None = None
    validate: bool = True

    def __post_init__(self) -> None:
        for role in ROLES:
            self._name_part(role)
        if isinstance(self.task, list | tuple):
            tasks = tuple(dict.fromkeys(self.task))
            vars(self)["task"] = tasks if len(tasks) > 1 else next(iter(tasks), None)
        self._check_names()
        self._check_numbers()
        self._check_freezing()

    def _check_names(self) -> None:
        from jaxtask.features.precomputed import is_precomputed, open_features
        from jaxtask.methods.table import METHODS
        from jaxtask.training import AUGMENTATIONS

        if isinstance(self.backbone, str | os.PathLike) and os.fspath(self.backbone):
            vars(self)["backbone"] = os.fspath(self.backbone)
        elif self.backbone is not None and (isinstance(self.backbone, str) or not self.freeze):
            raise InputError(
                f"A backbone is given by its name, its path or its factory, not as {self.backbone!r:.60}. "
                "Features need freeze=True."
            )
        elif is_precomputed(self.backbone):  # Settings are compared, and arrays cannot be.
            vars(self)["backbone"] = open_features(self.backbone)
        known = {"method": METHODS, "optimiser": ("adam", "adamw", "sgd"), "sampler": [UNIFORM]}
        for role, names in known.items():
            if not isinstance(part := getattr(self, role), Part):
                require_choice(role, part, names, " Your own is named module:function.")
        require_choice("augmentation", self.augmentation, AUGMENTATIONS)
        require_choice("schedule", self.schedule, ("constant", "cosine", "halving"))
        require_choice("head", self.head, defaults.HEADS)
        if self.sampler and (self.fits_head or not self.recipe.episodic):
            raise InputError(f"{self.method} takes no steps on episodes here. Leave out --sampler.")
        if self.task is not None and self.few_shot:
            raise InputError(
                f"{self.method} learns the classes, not a task. Name their column as the class column."
            )

    def _check_numbers(self) -> None:
        require_at_least(self, steps=0 if self.fits_head else 1)
        require_at_least(self, shot=1, query=1, batch_size=1, inner_steps=1, way=2, image_size=4)
        require_at_least(self, train_way=2, grid=1, validate_every=1, validation_episodes=1)
        require_at_least(self, seed=0, beta=0, weight_decay=0)
        for name, value in vars(self).items():
            if isinstance(value, int | float) and value >= 2**31:
                raise InputError(f"{name} must be below 2**31, not {value}.")
        each = self.episode_way * (self.shot + (self.query or defaults.TRAINING_QUERY))
        if (images := self.batch * (each if self.recipe.episodic else 1)) > _MOST_IN_A_STEP:
            raise InputError(
                f"The limit of a step is {_MOST_IN_A_STEP:,} images, not {images:,}. Lower --batch-size."
            )
        require_at_most(self, validation_episodes=defaults.MOST_EPISODES)
        for name in _POSITIVE.split():
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value}.")

    def _name_part(self, role: str) -> None:
        """Text stands for a factory from here on. With ``freeze``, a function gives features instead."""
        from jaxtask.methods.table import METHODS

        given = getattr(self, role)
        if role == "backbone" and self.freeze and not (isinstance(given, str) or is_module(given)):
            return
        factory, options = unpacked(given)
        if factory is not given:  # Its values replace those of any part before it.
            settings = {name: options.pop(name) for name in vars(self) if name in options}
            others = {key: x for key, x in self.options.items() if not key.startswith(f"{role}.")}
            vars(self).update(settings, options={f"{role}.{name}": x for name, x in options.items()} | others)
        given = next((name for name, recipe in METHODS.items() if recipe.build is factory), factory)
        if is_part(given) or callable(given) or (role != "backbone" and not isinstance(given, str | None)):
            given = as_part(given)
        vars(self)[role] = None if role == "sampler" and given == UNIFORM else given

    def _check_freezing(self) -> None:
        if self.freeze and isinstance(self.backbone, Part):
            raise InputError(
                f"{self.backbone} gives random weights, which are no use frozen. Leave out --freeze."
            )
        if self.head != defaults.HEAD and not self.fits_head:
            raise InputError("--head needs --freeze, and the method supervised or protonet.")
        if (self.split or len(self.tasks) > 1) and (self.few_shot or not self.freeze):
            raise InputError("--split and several tasks are only for a supervised run with --freeze.")
        cause = self.recipe.unfreezable
        if self.parts and "parts" in self.recipe.takes:
            cause = "it reads a map at the parts, and only pooled features are kept"
        if self.freeze and cause:
            raise InputError(
                f"{self.method} cannot work on a frozen backbone: {cause}. "
                "Leave out --freeze, or choose protonet."
            )

    @property
    def recipe(self) -> "MethodSpec":
        """How its method is built and trained."""
        from jaxtask.methods.table import METHODS, spec_of

        return spec_of(self.method.factory) if isinstance(self.method, Part) else METHODS[self.method]

    @property
    def own_parts(self) -> tuple[Part, ...]:
        """All the parts that are the user's own code."""
        return tuple(part for role in ROLES if isinstance(part := getattr(self, role), Part))

    @property
    def code(self) -> tuple[Part, ...]:
        """The user's own parts without which its run cannot be opened."""
        return tuple(part for part in (self.method, self.backbone) if isinstance(part, Part))

    @property
    def fits_head(self) -> bool:
        """Whether the run fits a head to frozen features, and so takes no gradient steps."""
        return self.freeze and self.recipe.head is not None

    @property
    def form(self) -> str:
        """The ``head``, or else the method's own."""
        return (self.head == defaults.HEAD and self.recipe.head) or self.head

    @property
    def pretrained(self) -> bool:
        """Whether the backbone's weights are not random."""
        from jaxtask.models import BACKBONES

        if not isinstance(name := self.backbone, str):
            return self.freeze
        return not (name in BACKBONES or name.startswith("untrained:") or isinstance(name, Part))

    @property
    def fine_tunes(self) -> bool:
        """Whether it trains a pretrained backbone further, as a classifier of its own classes."""
        return self.pretrained and not (self.freeze or self.few_shot)

    @property
    def starts_from_probe(self) -> bool:
        """Whether fine-tuning starts from a linear head that is fitted to the pretrained features."""
        return bool(self.pretrained and not self.freeze and self.recipe.head and not self.recipe.episodic)

    @property
    def size(self) -> int:
        """``image_size``, or that of a network that starts with random weights."""
        return self.image_size or defaults.IMAGE_SIZE

    @property
    def precision(self) -> str:
        """What the backbone multiplies in."""
        return "bfloat16" if self.bfloat16 else defaults.PRECISION

    @property
    def tasks(self) -> tuple[str, ...]:
        """The columns that ``task`` names."""
        return (self.task,) if isinstance(self.task, str) else self.task or ()

    @property
    def few_shot(self) -> bool:
        """Whether the run is tested on episodes of classes that it has not seen."""
        return self.recipe.few_shot

    @property
    def episode_way(self) -> int:
        """The number of classes in a training episode."""
        return self.train_way or self.way

    @property
    def batch(self) -> int:
        """``batch_size``, or the method's own."""
        return self.batch_size or self.recipe.batch


def with_defaults(
    settings: TrainSettings, transformer: bool = False, text_width: int | None = None
) -> TrainSettings:
    """Chooses the size and the optimiser's settings. Any optimiser but AdamW turns a transformer's off."""
    tunes = settings.pretrained and not settings.freeze
    if settings.layer_decay is not None and not (tunes and transformer):
        raise InputError("--layer-decay is for fine-tuning a transformer. Leave it out.")
    optimiser = settings.optimiser or ("adamw" if tunes and transformer else defaults.OPTIMISER)
    usual: dict[str, Any] = {"optimiser": optimiser, "image_size": defaults.IMAGE_SIZE}
    usual["learning_rate"] = 1e-5 if tunes else 1e-3
    usual |= {"batch_size": defaults.TUNING_BATCH} if text_width else {"steps": 1000}
    if optimiser == "adamw":
        usual["weight_decay"] = 0.05
    if optimiser == "adamw" and tunes and transformer:
        usual |= {"learning_rate": 1e-4, "layer_decay": 0.75}
        if text_width:  # The rate was chosen at 384, and gives the customary ones for wider models.
            usual |= {"learning_rate": min(float(f"{22 / text_width**2:.1e}"), 1.5e-4), "layer_decay": None}
        usual["schedule"] = "constant" if settings.decay_epochs else "cosine"
    return replace(settings, **{name: x for name, x in usual.items() if getattr(settings, name) is None})


def tuning_steps(rows: int, batch: int = defaults.TUNING_BATCH) -> int:
    """How long a brief fine-tuning is: four epochs, but at least 100 steps."""
    return max(math.ceil(4 * rows / batch), 100)


def with_test_split(settings: TrainSettings) -> TrainSettings:
    """Makes a frozen classifier set test rows aside as other runs do, so that they can be compared."""
    draws = settings.fits_head and not settings.few_shot
    return replace(settings, split=settings.split or "train") if draws else settings


def fewest_queries(training: TrainSettings) -> int:
    """The fewest queries per class that an episode may have. A frozen backbone is for very few images."""
    return 1 if training.freeze else _FEWEST_QUERIES


def fitting_query(training: TrainSettings, usual: int, available: int) -> int:
    """The usual query count, or fewer for small classes. Those too small even for that are refused later."""
    return int(min(max(available, fewest_queries(training)), usual))
