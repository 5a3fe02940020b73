import numpy as np
import pytest

from stream_store import StreamStoreError


@pytest.fixture
def nested(store):
    """3 classes over 12 domains. A row's features are its id and its domain."""

    def rows(count):
        domains = np.arange(count) % 12
        return np.stack([np.arange(count), domains], axis=1), domains // 4, domains

    store.add("nested", rows(120), rows(24))
    return store


def test_each_domain_is_in_one_task_while_classes_repeat(nested):
    stream = nested.stream("nested", seed=1, group_by="domain", experiences=4)
    assert [task.gap for task in stream] == [None, *["distribution"] * 3]
    seen = []
    for task in stream:
        for split in (task.train, task.test):
            x, y = split.arrays()
            np.testing.assert_array_equal(x.T, [split.row_ids(), split.domains()])
            np.testing.assert_array_equal(y, split.domains() // 4)
        assert set(task.train.domains()) == set(task.test.domains())
        assert len(set(task.train.domains())) == 3
        shuffled = np.concatenate([x[:, 0] for x, _ in task.train.batches(7)])
        assert sorted(shuffled) == task.train.row_ids().tolist()
        seen += shuffled.tolist()
    assert sorted(seen) == list(range(120))

    def groups(seed):
        tasks = nested.stream("nested", seed, group_by="domain", experiences=4)
        return {frozenset(task.train.domains()) for task in tasks}

    assert groups(1) == groups(1) != groups(2)


def test_plain_class_incremental_splits(nested):
    stream = nested.stream("nested", group_by="class")
    assert sorted(list(set(task.train.arrays()[1])) for task in stream) == [[0], [1], [2]]
    assert stream.num_classes == 3


def test_split_cifar_takes_classes_in_order_and_labels_them_modulo_ten(store):
    classes = np.arange(300) % 100
    store.add("cifar100-conv1", (classes[:, None], classes), (classes[:, None], classes))
    stream = store.stream("split-cifar100", seed=3)
    assert (len(stream), stream.num_classes) == (10, 10)
    for task in stream:
        for x, y in (task.train.arrays(), task.test.arrays()):
            assert set(x[:, 0]) == set(range(10 * task.index, 10 * task.index + 10))
            np.testing.assert_array_equal(y, x[:, 0] % 10)


def test_an_experience_may_have_no_test_rows(store):
    x = np.ones((4, 3, 2, 2))
    store.add("s", (x, [0, 0, 1, 1]), (x[:2], [0, 2]))
    last = store.stream("s", group_by="class", shuffle=False)[1]
    assert list(last.test.batches(4)) == list(last.test) == []
    assert last.test.arrays()[0].shape == (0, 3, 2, 2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a", {"group_by": "domain"}, "a has no domains"),
        ("nested", {"group_by": "class", "experiences": 4}, "only 3 classes"),
        ("nested", {"experiences": 2}, "needs `group_by`"),
        ("nested", {"group_by": "domain", "relabel": True}, "needs `group_by: class`"),
        ("nested", {"group_by": "label"}, "'class' or 'domain'"),
    ],
)
def test_mistakes_are_named(nested, three_sets, name, options, message):
    with pytest.raises(StreamStoreError, match=message):
        nested.stream(name, **options)
