import numpy as np
import pytest
from PIL import Image

from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.problems import DataWarning
from mrcnn_fpn.errors import DataError

MASKS = np.zeros((6, 8, 2), bool)
MASKS[1:3, 2:5, 0] = MASKS[4:, :1, 1] = True


class Pets(Dataset):
    def __init__(self, masks=MASKS, class_ids=(1, -2), names=("cat", "dog, small", "owl")):
        super().__init__()
        self.labels = masks, class_ids
        for number, name in enumerate(names, 1):
            self.add_class("pets", 10 * number, name)
        for number in range(3):
            self.add_image("pets", number, None, shade=number)
        self.prepare()

    def load_image(self, image_id):
        return np.full((6, 8, 3), self.image_info[image_id]["shade"], np.uint8)

    def load_mask(self, image_id):
        return self.labels


def test_matterports_bookkeeping():
    pets = Pets()
    pets.add_class("pets", 10, "again")
    pets.add_class("farm", 1, "cow")
    with pytest.raises(DataError, match="prepare"):
        pets.load_instances(0)
    pets.prepare()
    assert pets.class_names == ["BG", "cat", "dog", "owl", "cow"]
    assert (pets.num_classes, pets.num_images, pets.image_ids.tolist()) == (5, 3, [0, 1, 2])
    assert pets.source_class_ids == {"": [0], "pets": [0, 1, 2, 3], "farm": [0, 4]}
    assert (pets.map_source_class_id("pets.20"), pets.get_source_class_id(2, "pets")) == (2, 20)
    assert pets.image_from_source_map["pets.2"] == 2
    assert pets.labelled_classes(0).tolist() == [True, True, True, True, False]


def test_files_load_with_three_bands_at_their_own_depth(tmp_path):
    Image.fromarray(np.full((6, 8), 4000, np.uint16)).save(tmp_path / "a.png")
    dataset = Dataset()
    dataset.add_image("x", 0, tmp_path / "a.png")
    dataset.prepare()
    np.testing.assert_array_equal(dataset.load_image(0), np.full((6, 8, 3), 4000))
    assert (dataset.load_instances(0).shape, len(dataset.load_instances(0))) == ((6, 8), 0)


@pytest.mark.parametrize("masks", [MASKS, MASKS * np.uint8(255), MASKS * 0.9 + 0.01])
def test_masks_of_any_type_become_box_sized(masks):
    found = Pets(masks).load_instances(0)
    assert found.boxes.tolist() == [[1, 2, 3, 5], [4, 0, 6, 1]]
    assert (found.class_ids.tolist(), found.crowd.tolist()) == ([1, 2], [False, True])


@pytest.mark.parametrize(
    ("masks", "class_ids", "message"),
    [
        (MASKS.transpose(2, 0, 1), [1, 2], "Move the first axis"),
        (MASKS[:5], [1, 2], r"\(5, 8, 2\); expected \(6, 8, N\)"),
        (MASKS, [1], "2 masks but 1 class ids"),
        (MASKS, [1, 0], "class id 0"),
        (MASKS, [1, 4], "class id 4"),
        (MASKS, ["cat", "dog"], "not whole numbers"),
    ],
)
def test_a_wrong_load_mask_is_explained(masks, class_ids, message):
    with pytest.raises(DataError, match=f"image 1 .*{message}"):
        Pets(masks, class_ids).load_instances(1)


def test_an_empty_mask_is_dropped_and_the_rest_keep_their_class():
    with pytest.warns(DataWarning, match="image 0, mask 0"):
        found = Pets(MASKS & [False, True], [1, 3]).load_instances(0)
    assert found.class_ids.tolist() == [3]


def test_views_renumber_images_and_classes():
    view = Pets().subset([2, 0]).with_classes(["BG", "dog", "fox", "cat"])
    assert [view.load_image(i)[0, 0, 0] for i in view.image_ids] == [2, 0]
    assert view.load_mask(0)[1].tolist() == [3, -1]
    assert view.load_instances(0).class_ids.tolist() == [3, 1]
    assert view.category_ids == [0, 20, 21, 10]
    assert view.labelled_classes(0).tolist() == [True, True, False, True]


def test_a_class_with_objects_cannot_be_left_out():
    with pytest.raises(DataError, match=r"class 'dog'.* cat, owl"):
        Pets().with_classes(["BG", "cat", "owl"])


def test_a_lone_unnamed_class_takes_the_one_name_given():
    view = Pets(class_ids=[1, 1], names=["object"]).with_classes(["BG", "balloon"])
    assert view.load_instances(0).class_ids.tolist() == [1, 1]


def test_the_fingerprint_follows_the_content():
    assert Pets().fingerprint() == Pets().fingerprint()
    others = Pets(), Pets(MASKS[::-1]), Pets(class_ids=[1, 2]), Pets().subset([1, 0, 2])
    assert len({dataset.fingerprint() for dataset in others}) == 4


def test_class_names_stay_text_in_a_notebook():
    assert "&lt;b&gt;" in Pets(names=["<b>"])._repr_html_()
