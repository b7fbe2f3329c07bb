"""Our DICOM and NIfTI as other people's software reads them.

Needs requirements.txt, and Debian's dcm2niix, dcmtk and dicom3tools.
"""

import datetime
import itertools
import subprocess
from pathlib import Path
from typing import Any

import mrd
import nibabel
import numpy as np
import pydicom
import pytest
import scans
import SimpleITK
from ismrmrd import xsd
from scans import Array
from test_consoles import IFFT, IMAGES, VOLUME, refusal, write_ismrmrd
from test_peers import COMMAND, HEAD, recon, run


def valid_series(folder: str) -> list[Any]:
    """The validators can print an error and exit with 0."""
    paths = sorted(Path(folder).iterdir())
    for words in (*(["dciodvfy", path] for path in paths), ["dcentvfy", *paths]):
        done = subprocess.run([*map(str, words)], capture_output=True, text=True, errors="replace", check=False)
        assert done.returncode == 0 and "Error" not in done.stderr, done.stderr
    return [pydicom.dcmread(path) for path in paths]


def restored(planes: list[Any]) -> Array:
    mappings = [plane.RealWorldValueMappingSequence[0] for plane in planes]
    pairs = zip(planes, mappings, strict=True)
    return np.array([plane.pixel_array * to.RealWorldValueSlope + to.RealWorldValueIntercept for plane, to in pairs])


def assert_restores(planes: list[Any], wanted: Array) -> None:
    np.testing.assert_allclose(restored(planes), wanted, rtol=0, atol=wanted.max() / 2**15)


def by_itk(folder: str) -> list[Any]:
    reader = SimpleITK.ImageSeriesReader
    return [SimpleITK.ReadImage(reader.GetGDCMSeriesFileNames(folder, uid)) for uid in reader.GetGDCMSeriesIDs(folder)]


def by_dcm2niix(folder: str) -> list[Any]:
    """It is told not to reorder the axes."""
    run("dcm2niix", "-w", "1", "-x", "i", "-f", "converted-%s", "-o", ".", folder)
    return [nibabel.load(path) for path in Path().glob("converted-*.nii")]


def test_dicom_has_the_values_places_patient_and_verdicts_of_the_scan() -> None:
    head, read = np.load(HEAD), (0.6, 0.8, 0)
    header = scans.header((96, 96, 1), (96, 96, 1))
    header.encoding[0].encodedSpace.fieldOfView_mm.y = header.encoding[0].reconSpace.fieldOfView_mm.y = 480
    about = (
        "<subjectInformation><patientName>Müller^Ève &amp; Co\\x</patientName><patientID>A 1</patientID>"
        "<patientBirthdate>1970-02-03</patientBirthdate><patientGender>unknown</patientGender></subjectInformation>"
        "<studyInformation><studyTime>09:08:07.5</studyTime><studyInstanceUID>1.2.3.40</studyInstanceUID>"
        "</studyInformation><sequenceParameters><TR>500</TR><TE>18.4</TE></sequenceParameters></ismrmrdHeader>"
    )
    xml = xsd.ToXML(header).replace("</ismrmrdHeader>", about).encode("latin1")
    slices = (scans.readouts(one[None, None], index, (1, 2, 6 * index), read) for index, one in enumerate(head))
    write_ismrmrd((readout for readouts in slices for readout in readouts), xml=xml)
    wanted, report = recon("scan.h5")
    run(COMMAND, "recon", "scan.h5", "--output", "out.dcm", "--uncertainty", "map.dcm")
    planes, maps = valid_series("out.dcm"), valid_series("map.dcm")

    assert_restores(planes, wanted)
    corner = np.array([1, 2, 0]) - 480 * np.array(read) - 240 * np.array([-0.8, 0.6, 0])
    positions = [plane.ImagePositionPatient for plane in planes]
    np.testing.assert_allclose(positions, [corner + (0, 0, 6 * index) for index in range(len(head))], atol=1e-3)
    first = planes[0]
    assert [*first.ImageOrientationPatient, *first.PixelSpacing] == pytest.approx([*read, -0.8, 0.6, 0, 5, 10])
    assert (first.PatientName, first.PatientBirthDate, first.PatientSex) == ("Müller^Ève & Co/x", "19700203", "")
    assert (first.StudyInstanceUID, first.StudyTime, first.EchoTime) == ("1.2.3.40", "090807", 18.4)
    assert [plane.ImageType[3].lower() for plane in planes] == [entry["path"] for entry in report]
    assert {entry["path"] for entry in report} == {"network", "ifft"} and "neural network" in first.SeriesDescription
    assert all(f": {entry['path']}" in plane.ImageComments for entry, plane in zip(report, planes, strict=True))
    assert maps[0].FrameOfReferenceUID == first.FrameOfReferenceUID and maps[0].ImageType[3] == "UNCERTAINTY"


def test_one_run_gives_the_phase_and_the_plain_images_as_series_of_one_study() -> None:
    kspace = scans.transform(scans.ball(6, 48, 40), (0, 1, 2), forward=True) + 0.05 * scans.noise(6, 48, 40)
    scans.write_marge(Path("scan.mat"), kspace)
    magnitudes, report = recon("scan.mat")
    outputs = [f"--output=ai.{ending}" for ending in ("npy", "nii", "dcm", "cfl")]
    outputs += ["--plain=plain.dcm", "--plain=plain.npy", "--patient-position=FFS"]
    run(COMMAND, "recon", "scan.mat", "--complex", *outputs)
    images, plain, nifti = np.load("ai.npy"), scans.transform(kspace, (0, 1, 2)), nibabel.load("ai.nii")
    np.testing.assert_allclose(abs(images), magnitudes, atol=1e-5)
    assert abs(np.angle(images * plain.conj())[magnitudes > 0.4]).mean() < 0.07
    assert np.array_equal(np.asarray(nifti.dataobj).T, images)
    assert np.array_equal(np.fromfile("ai.cfl", np.complex64), images.ravel())
    np.testing.assert_allclose(np.load("plain.npy"), abs(plain), atol=1e-5)

    both, companion = valid_series("ai.dcm"), valid_series("plain.dcm")
    np.testing.assert_allclose(restored(both[6:]) * np.exp(1j * restored(both[:6])), images, atol=3e-4)
    assert_restores(companion, np.load("plain.npy"))
    assert {entry["path"] for entry in report} == {"network"} and "without AI" in companion[0].ImageComments
    firsts = (both[0], both[6], companion[0])
    assert [plane.ImageType[2:] for plane in firsts] == [["P", "NETWORK"], ["OTHER", "NETWORK"], ["OTHER", "IFFT"]]
    for keyword, count in (("StudyInstanceUID", 1), ("FrameOfReferenceUID", 1), ("SeriesNumber", 3)):
        assert len({plane[keyword].value for plane in firsts}) == count


def test_dicom_invents_no_directions() -> None:
    subject = mrd.SubjectInformationType(patient_id="B 2", patient_birthdate=datetime.date(1969, 12, 30))
    Path("scan.mrd").write_bytes(scans.mrd2(1e-7 * VOLUME, subject))
    run(COMMAND, "recon", "scan.mrd", "--output", "out.dcm", *IFFT)
    planes = valid_series("out.dcm")
    assert_restores(planes, 1e-7 * IMAGES)
    assert (planes[0].PatientID, planes[0].PatientBirthDate, planes[0].PixelSpacing) == ("B 2", "19691230", [3, 2])
    assert "ImageOrientationPatient" not in planes[0] and "FrameOfReferenceUID" not in planes[0]

    np.save("k.npy", VOLUME)
    run(COMMAND, "recon", "k.npy", "--output", "out.dcm")
    assert "PixelSpacing" not in valid_series("out.dcm")[0]
    run(COMMAND, "recon", "k.npy", "--output", "out.dcm", "--field-of-view", "34x60x24")
    last = valid_series("out.dcm")[-1]
    assert (last.PixelSpacing, last.SliceThickness, last.SliceLocation) == ([2, 3], 4, 20)


@pytest.mark.parametrize("gain", [1e-7, 1, 1e7])
def test_dcmtk_shows_the_grey_levels_at_any_gain_and_beside_a_spike(gain: float) -> None:
    image = np.tile(np.linspace(0, 1, 256), (16, 1))
    image[0, 0] = 20
    np.save("k.npy", gain * scans.transform(image, forward=True))
    run(COMMAND, "recon", "k.npy", "--output", "out.dcm", *IFFT)
    run("dcm2pnm", "+Wi", "1", "out.dcm/plane-00001.dcm", "shown.pgm")
    shown = np.frombuffer(Path("shown.pgm").read_bytes()[-256:], np.uint8)
    np.testing.assert_allclose(shown, np.arange(256), atol=1.5)


def write_echoes() -> None:
    echoes = np.stack([VOLUME, VOLUME / 2], 2)
    scans.write_marge(Path("scan"), VOLUME, seqName="MSE", kSpace3D_MSE=echoes)


def write_slices(read: scans.Triple) -> None:
    """They are 4 mm thick and 5 mm apart, and do not come in order."""
    scans.write_markers(Path("scan"), (0, 10, 5, 15), read)


def write_slices_without_directions() -> None:
    readouts = []
    for index, height in enumerate((0, 10, 20, 5, 15, 25)):
        readouts += scans.readouts(VOLUME[None, None, index], index, (0, 0, height), (0, 0, 0))
    for readout in readouts:
        readout.slice_dir[:] = (0, 0, 0)
    write_ismrmrd(readouts, xml=xsd.ToXML(scans.header((20, 17, 1), (20, 17, 1))))
    Path("scan.h5").rename("scan")


def write_array() -> None:
    with Path("scan").open("wb") as file:
        np.save(file, VOLUME)


@pytest.mark.parametrize(
    ("write", "options", "stacks", "spacing"),
    [
        (lambda: scans.write_marge(Path("scan"), VOLUME), (), 1, (2, 3, 5)),
        (lambda: Path("scan").write_bytes(scans.mrd2(VOLUME)), ("--patient-position", "FFS"), 1, (2, 3, 5)),
        (write_echoes, (), 2, (2, 3, 5)),
        (write_echoes, ("--patient-position", "HFP"), 2, (2, 3, 5)),
        (lambda: write_slices((0.6, 0.8, 0)), (), 1, (10, 10, 5)),
        (write_slices_without_directions, (), 1, (10, 10, 5)),
        (write_array, ("--field-of-view", "34x60x24"), 1, (3, 2, 4)),
    ],
)
def test_every_series_stacks_with_its_true_spacing(write: Any, options: Any, stacks: int, spacing: Any) -> None:
    write()
    run(COMMAND, "recon", "scan", "--output", "out.dcm", *options, *IFFT)
    valid_series("out.dcm")
    np.testing.assert_allclose([image.GetSpacing() for image in by_itk("out.dcm")], [spacing] * stacks, atol=1e-4)
    zooms = [image.header.get_zooms() for image in by_dcm2niix("out.dcm")]
    np.testing.assert_allclose(zooms, [spacing] * stacks, atol=1e-4)


@pytest.mark.parametrize(
    ("orientation", "position", "wanted"),
    [(orientation, "FFS", (21, 18, -7)) for orientation in itertools.permutations(range(3))]
    + [((2, 1, 0), "HFS", (-21, 18, 7)), ((0, 2, 1), "FFP", (-21, -18, -7)), ((1, 0, 2), "HFDR", (-18, -21, 7))],
)
def test_a_marker_in_a_marge_scan_lies_where_the_patient_has_it(orientation: Any, position: str, wanted: Any) -> None:
    """It lies 7, 18 and 21 mm along the magnet's x, y and z. Feet first and supine, those point to feet, back, left."""
    sides, voxel, marker = np.array([8, 9, 12]), np.array([2, 3, 5]), np.array([3, 2, 4])
    image = np.zeros(sides)
    image[tuple(sides // 2 + marker)] = 1
    kspace = scans.transform(image.transpose(orientation[::-1]), (0, 1, 2), forward=True)
    geometry = {"axesOrientation": orientation, "fov": sides * voxel / 10, "dfov": [1.0, 12.0, 1.0]}
    scans.write_marge(Path("scan.mat"), kspace, **geometry)
    run(COMMAND, "recon", "scan.mat", "-o", "out.dcm", "-o", "out.nii", "--patient-position", position, *IFFT)
    assert valid_series("out.dcm")[0].PatientPosition == position

    def brightest(array: Array) -> list[int]:
        return [int(index) for index in np.unravel_index(array.argmax(), array.shape)]

    (stack,) = by_itk("out.dcm")
    assert stack.TransformIndexToPhysicalPoint(brightest(SimpleITK.GetArrayFromImage(stack).T)) == pytest.approx(wanted)
    for volume in (nibabel.load("out.nii"), *by_dcm2niix("out.dcm")):
        ras = nibabel.affines.apply_affine(volume.affine, brightest(volume.get_fdata()))
        assert ras * (-1, -1, 1) == pytest.approx(wanted)


def test_a_patients_position_is_refused_where_it_cannot_place_the_scan() -> None:
    np.save("k.npy", VOLUME)
    scans.write_marge(Path("turned.mat"), VOLUME, angle=10.0)
    for name, cause in (("k.npy", "MaRGE"), ("turned.mat", "`angle`")):
        assert cause in refusal("recon", name, "--output", "out.dcm", "--patient-position", "FFS")


def test_tags_file_scans_under_one_patient_and_study() -> None:
    name = "Константинопольская-Преображенская^Александра^Владимировна=山田^太郎=やまだ^たろう"

    def filed(output: str, *tags: str) -> Any:
        run(COMMAND, "recon", "scan.mrd", "--output", output, *(f"--tag={tag}" for tag in tags), *IFFT)
        return pydicom.dcmread(f"{output}/plane-00001.dcm")

    Path("scan.mrd").write_bytes(scans.mrd2(VOLUME, mrd.SubjectInformationType(patient_name=name, patient_id="1")))
    tags = ("PatientID=7", "StudyID=3", "StudyDate=2027-01-02", "SeriesNumber=4", "SeriesDescription=T1 axial")
    first, second, other = filed("a.dcm", *tags), filed("b.dcm", *tags), filed("c.dcm", *tags, "PatientID=8")
    assert (first.PatientName, first.PatientID, first.StudyDate) == (name, "7", "20270102")
    assert (first.SeriesNumber, first.SeriesDescription) == (4, "T1 axial")
    assert first.StudyInstanceUID == second.StudyInstanceUID != other.StudyInstanceUID
    assert first.SeriesInstanceUID != second.SeriesInstanceUID
    last = filed("d.dcm", f"PatientName={name[1:]}", "StudyInstanceUID=1.2.3")
    assert (last.PatientName, last.StudyInstanceUID) == (name[1:], "1.2.3")
