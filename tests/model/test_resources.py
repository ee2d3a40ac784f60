from batchyard.model.resources import Resources, Share, total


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


def share(part):
    return Resources.of(0, 0, part)


def test_gaps_on_different_gpus_do_not_add_up():
    room = Resources(gpus=2) - share(0.6) - share(0.6)
    assert room.gpu_count == 0.8
    assert [share(part).fits(room) for part in (0.4, 0.401, 1)] == [True, False, False]
    assert [(share(0.4) * count).fits(room) for count in (2, 3)] == [True, False]


def test_shares_add_up_exactly():
    assert [(share(0.1) * count).fits(Resources(gpus=1)) for count in (10, 11)] == [True, False]


def test_a_gpu_is_whole_again_when_its_own_last_share_is_given_back():
    first, second = (Resources(shares=(Share(500, device),)) for device in "01")
    room = Resources(gpus=2) - first - first - second - second
    assert (room + first + second).gpus == 0
    assert (room + first + first).gpus == 1
    assert room + first + second + first + second == Resources(gpus=2)


def test_no_share_fits_while_a_whole_gpu_is_owed():
    room = Resources(gpus=1) - share(0.5)
    assert share(0.5).fits(room)
    assert not share(0.5).fits(room - Resources(gpus=1))
