from batchyard.model.resources import Resources, total


def test_arithmetic_goes_by_resource():
    assert Resources(4, gpus=2) + Resources(1, gpus=1) == Resources(5, gpus=3)
    assert Resources(4, gpus=2) - Resources(5, gpus=0) == Resources(-1, gpus=2)
    assert Resources(2, gpus=1) * 3 == total([Resources(2, gpus=1)] * 3) == Resources(6, gpus=3)
    assert Resources(4, gpus=1).least(Resources(2, gpus=3)) == Resources(2, gpus=1)
    assert not total([])


def test_a_request_fits_only_if_every_resource_does():
    assert Resources(2, gpus=1).fits(Resources(2, gpus=1))
    assert not Resources(2, gpus=1).fits(Resources(8, gpus=0))
    assert Resources(2, gpus=3).beyond(Resources(8, gpus=1)) == Resources(gpus=2)


def test_slots_come_from_the_node_and_the_rest_from_the_machine():
    assert Resources(2, gpus=1).shared == Resources(gpus=1)
    assert Resources(2, gpus=1).shared.with_slots(5) == Resources(5, gpus=1)


def test_a_gpu_outweighs_any_number_of_slots():
    assert Resources(1, gpus=1).scarcest_first > Resources(64, gpus=0).scarcest_first


def test_a_debt_of_what_is_not_asked_for_does_not_matter():
    assert Resources(slots=1).fits(Resources(slots=1, gpus=-2))
