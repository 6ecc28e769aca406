"""A transfer folder's errors, measured again from its networks by scikit-learn."""

from sklearn.svm import LinearSVC

from jaxtask.runs import open_run


def accuracy(folder, source, target=None, data=None):
    """Of the source's own network or, given a target, of an SVM on its features."""
    runs = (open_run(network, data) for network in (folder / "networks").iterdir())
    (run,) = (run for run in runs if run.settings.task == source)
    labels = run.dataset.labels[:, run.dataset.task_index(target or source)]
    train, test = (rows[labels[rows] >= 0] for rows in map(run.dataset.rows, ("train", "test")))
    if target is None:
        return (run.classes[run.logits(test).argmax(1)] == labels[test]).mean()
    return (
        LinearSVC(tol=1e-8, max_iter=10**5)
        .fit(run.features(train), labels[train])
        .score(run.features(test), labels[test])
    )
