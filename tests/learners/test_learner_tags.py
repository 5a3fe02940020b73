"""Subclasses inherit how a learner must be run, but not its claims that save work."""

from stream_store.learners import CLSER, SLDA, Isolated, Joint
from stream_store.learners.tags import LearnerTags, get_tags

NONE = LearnerTags(False, False, False, (), False, ())


def test_only_the_declaring_class_may_save_work():
    class Child(SLDA):
        pass

    assert get_tags(SLDA) == LearnerTags(False, False, False, (), True, ("shrinkage",))
    assert get_tags(Child) == get_tags(SLDA(shape=(2,), num_classes=2)) == NONE
    assert get_tags(lambda: None) == get_tags(CLSER) == NONE


def test_an_upper_bound_is_inherited_unless_a_subclass_denies_it():
    class Child(Joint):
        pass

    class Ranked(Isolated):
        upper_bound = False

    assert get_tags(Child).upper_bound
    assert get_tags(Ranked).restarts_each_task
    assert not get_tags(Ranked).upper_bound
