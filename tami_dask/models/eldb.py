"""ELDB: Yang, Zhang, Wang and Min (2021), IEEE Transactions on Systems, Man, and Cybernetics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.methods.discriminative_bags import DiscriminativeBags, base_and_stream
from tami_dask.methods.training_set import targets_of
from tami_dask.models.metrics import decide
from tami_dask.models.svm_model import SVMModel
from tami_dask.models.vote import Vote
from tami_dask.solvers.problem import Machines
from tami_dask.solvers.svm import SVM


class ELDB(SVMModel):
    """An ensemble of SVMs, each on a bag's distances to one set of discriminative bags.

    The first set comes from a base part of the training bags. The others arrive as a stream, and
    each batch that changes the set adds an SVM to the weighted vote.

    Parameters
    ----------
    mode : {"a", "r"}
        Whether a bag that beats the set's lowest score is added, or replaces that bag.
    distance : {"hausdorff", "means"}
        The average Hausdorff distance, or the distance between the bags' means.
    psi : int or None
        The size of the first set. None is 90% of the base, and at most 90 or the sample's size.
    alpha : float in (0, 1]
        The base's share of the training bags.
    n_batches : int
        The batches of the stream.
    sample_size : int or None
        The most base bags that a bag is scored against. None is 500, or 32 MiB of them.
    C, kernel, gamma, loss, penalty, scaling, solver, class_weight, max_epochs, n_landmarks
        As in `BagClassifier`. By default the distances are standardised, the hinge loss is
        squared, and ``C`` is 0.1.
    scale_instances, positive, threshold, probability
        As in `BagClassifier`.
    random_state : int or None
        None is 0.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    sets_ : list of lists of str, or None
        The ids of each set's bags. A model that was saved without ``keep_text`` has none.
    weights_ : array of shape (n_sets,)
        Each set's share of the vote.

    Examples
    --------
    >>> bags = [[[x, 0], [x, 1]] for x in [0, 1, 2, 3, 10, 11, 12, 13]]
    >>> ELDB().fit(bags, ["cat"] * 4 + ["dog"] * 4).predict([[[12, 2]]]).tolist()
    ['dog']
    """

    scorer_class = Vote
    method_: DiscriminativeBags
    machines_: Vote

    def __init__(
        self,
        mode: str = "a",
        distance: str = "hausdorff",
        *,
        psi: int | None = None,
        alpha: float = 0.75,
        n_batches: int = 2,
        sample_size: int | None = None,
        C: str | float = "auto",
        kernel: str = "linear",
        gamma: str | float = "scale",
        loss: str = "auto",
        penalty: str = "auto",
        scaling: str | None = "auto",
        solver: str = "auto",
        scale_instances: bool = False,
        class_weight: Any = None,
        positive: Any = None,
        threshold: str | None = "auto",
        max_epochs: int = 100,
        n_landmarks: int = 1000,
        probability: bool = False,
        random_state: Any = None,
    ) -> None:
        self.mode = mode
        self.distance = distance
        self.psi = psi
        self.alpha = alpha
        self.n_batches = n_batches
        self.sample_size = sample_size
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.loss = loss
        self.penalty = penalty
        self.scaling = scaling
        self.solver = solver
        self.scale_instances = scale_instances
        self.class_weight = class_weight
        self.positive = positive
        self.threshold = threshold
        self.max_epochs = max_epochs
        self.n_landmarks = n_landmarks
        self.probability = probability
        self.random_state = random_state

    @property
    def sets_(self) -> list[list[str]] | None:
        ids = self.method_.bag_ids_
        return (ids and [[ids[i] for i in columns] for columns in self.method_.sets_]) or None

    def may_reuse_vectors(self, n_bags: int) -> bool:  # noqa: ARG002
        """The sets saw the labels, but other sets would give other votes, and another scale."""
        return True

    @property
    def weights_(self) -> Array:
        return self.machines_.votes / self.machines_.votes.sum()

    def new_method(self) -> DiscriminativeBags:
        names = DiscriminativeBags().get_params()
        return DiscriminativeBags(**{name: getattr(self, name) for name in names})

    def solve(
        self, method: Any, vectors: Corpus, class_weights: Array, seed: int, engine: Engine
    ) -> tuple[Vote, str, int | None]:
        base, stream = base_and_stream(targets_of(vectors, engine), self.alpha, seed)
        solve = partial(self.svm_.solve, class_weights=class_weights, seed=seed, engine=engine)
        solutions, votes = [], np.zeros(len(method.sets_), dtype=np.int64)
        for number, columns in enumerate(method.sets_):
            mine = _with_only(columns, vectors)
            if len(method.sets_) > 1:
                count_hits = partial(_hits, solve(mine.at(base)).machines)
                votes[number] = engine.add_up(
                    "weights", count_hits, mine.at(np.sort(stream)).shards
                )
            solutions.append(solve(mine))
        members = [solution.machines for solution in solutions]
        vote = Vote(members, method.sets_, votes if votes.any() else np.ones_like(votes))
        epochs = [solution.n_epochs for solution in solutions if solution.n_epochs]
        return vote, solutions[-1].solver, max(epochs, default=None)

    def solve_again(self, svm: SVM, vectors: Corpus, class_weights: Array, engine: Engine) -> Vote:
        members = [
            svm.solve(_with_only(columns, vectors), class_weights, self.seed(), engine)
            for columns in self.machines_.columns
        ]
        return replace(self.machines_, members=[member.machines for member in members])


def _with_only(columns: Sequence[int], vectors: Corpus) -> Corpus:
    schema = replace(vectors.schema, n_features=len(columns))
    return vectors.adapted(partial(_only, columns), schema)


def _only(columns: Sequence[int], vectors: Bags) -> Bags:
    return replace(vectors, instances=vectors.instances.take(columns, axis=1))


def _hits(machines: Machines, vectors: Bags) -> int:
    return int((decide(machines.scores(vectors.instances))[0] == vectors.columns["target"]).sum())
