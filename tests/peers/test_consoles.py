"""Files as other people's software writes them, and our DICOM and MRD v2 as other people's software reads them.

Needs requirements.txt, and Debian's dicom3tools.
"""

import datetime
import io
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import ismrmrd
import mrd
import nibabel
import numpy as np
import pydicom
import pytest
import scans
import scipy.io
from ismrmrd import xsd
from scans import Array
from test_peers import COMMAND, HEAD, assert_close, recon, run, serialize

IFFT = ("--force", "ifft")
VOLUME = scans.noise(6, 17, 20)
IMAGES = abs(scans.transform(VOLUME, (0, 1, 2)))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def refusal(*words: object) -> str:
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    return done.stderr


def write_ismrmrd(readouts: Any, group: str = "dataset", xml: bytes | None = None) -> None:
    with ismrmrd.Dataset("scan.h5", group) as dataset:
        dataset.write_xml_header(xml or xsd.ToXML(scans.header((20, 17, 6), (20, 17, 6))))
        for readout in readouts:
            dataset.append_acquisition(readout)


def valid_series(folder: str) -> list[Any]:
    """The validators can print an error and exit with 0."""
    paths = sorted(Path(folder).iterdir())
    for words in (*(["dciodvfy", path] for path in paths), ["dcentvfy", *paths]):
        done = subprocess.run([*map(str, words)], capture_output=True, text=True, errors="replace", check=False)
        assert done.returncode == 0 and "Error" not in done.stderr, done.stderr
    return [pydicom.dcmread(path) for path in paths]


def restored(planes: list[Any]) -> Array:
    return np.array([pydicom.pixels.apply_modality_lut(plane.pixel_array, plane) for plane in planes])


@pytest.mark.parametrize("is_compressed", [False, True])
def test_marges_file_gives_its_volume_and_voxels(is_compressed: bool) -> None:
    scans.write_marge(Path("scan.mat"), VOLUME, is_compressed=is_compressed, cell=[1, "a"], table={"a": 1}, none=[])
    run(COMMAND, "recon", "scan.mat", "--output", "out.nii", *IFFT)
    volume: Any = nibabel.load("out.nii")
    assert_close(volume.get_fdata().T, IMAGES)
    assert volume.header.get_zooms() == pytest.approx((2, 3, 5))
    assert volume.header["descrip"].item().startswith(b"automap-gate: ifft 1-6")


def test_partitions_that_marge_estimated_are_left_out() -> None:
    scans.write_marge(Path("scan.mat"), VOLUME, parFourierFraction=0.7, partialAcquisition=1, k_fill="POCS")
    measured = VOLUME * (np.arange(6) < 4)[:, None, None]
    assert_close(recon("scan.mat", *IFFT)[0], abs(scans.transform(measured, (0, 1, 2))))


def in_hdf5(name: str, array: Array, **options: Any) -> Callable[[str], None]:
    def write(path: str) -> None:
        with h5py.File(path, "w", **options) as file:
            file[name], file["notes"] = array, np.ones((3, 3))
        if "userblock_size" in options:
            with Path(path).open("r+b") as raw:
                raw.write(b"MATLAB 7.3 MAT-file")

    return write


def as_records(array: Array, layout: Any) -> Array:
    records = np.zeros(array.shape, layout)
    records["real"], records["imag"] = array.real, array.imag
    return records


PARTS = np.stack([VOLUME.real, VOLUME.imag], -1)
MATLAB = [("real", "f8"), ("imag", "f8")]
CONTAINERS: dict[str, Callable[[str], object]] = {
    "parts.npz": lambda path: np.savez(path, signal=np.asfortranarray(PARTS), names=np.array(["a"], object)),
    "records.npy": lambda path: np.save(path, as_records(VOLUME, MATLAB)),
    "single.mat": lambda path: scipy.io.savemat(path, {"k": VOLUME, "te": np.int32(3)}),
    "parts.mat": lambda path: scipy.io.savemat(path, {"k": PARTS}, do_compression=True),
    "nested.h5": in_hdf5("a/b/signal", VOLUME.astype(">c16"), libver="latest"),
    "parts.h5": in_hdf5("signal", PARTS),
    "padded.h5": in_hdf5("signal", as_records(VOLUME, [("imag", "f4"), ("spare", "u1"), ("real", "f4")])),
    "version-7.3.mat": in_hdf5("k", as_records(VOLUME.T, MATLAB), userblock_size=512),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_any_bare_array_takes_axes(name: str) -> None:
    CONTAINERS[name](name)
    assert_close(recon(name, "--axes", "partition,row,column", *IFFT)[0], IMAGES)


def test_fastmri_is_cropped_as_its_own_code_crops_and_m4raw_keeps_its_gap() -> None:
    def write(kspace: Array, xml: str) -> Array:
        with h5py.File("scan.h5", "w") as file:
            file["kspace"], file["ismrmrd_header"] = kspace, xml.encode()
        images: Array = np.linalg.norm(scans.transform(kspace), axis=1)
        return images

    narrow = write(scans.noise(1, 2, 24, 9), xsd.ToXML(scans.header((24, 9, 1), (12, 12, 1))))
    assert_close(recon("scan.h5", *IFFT)[0], narrow[:, 7:16])
    xml = xsd.ToXML(scans.header((256, 256, 1), (256, 256, 1)))
    write(scans.noise(2, 4, 256, 256), xml.replace(">2560<", ">240<").replace(">4<", ">5<"))
    run(COMMAND, "recon", "scan.h5", "--output", "out.nii", *IFFT)
    header: Any = nibabel.load("out.nii").header
    assert header.get_zooms() == (0.9375, 0.9375, 6)


def test_readouts_are_found_by_field_names_in_any_layout_and_group() -> None:
    def unusual(dtype: Any) -> Any:
        """Every record backwards and padded, and every number big-endian."""
        if dtype.names:
            return np.dtype([("spare", "u1"), *((name, unusual(dtype[name])) for name in reversed(dtype.names))])
        return h5py.vlen_dtype("f8") if dtype.kind == "O" else np.dtype((dtype.base.newbyteorder(">"), dtype.shape))

    def copy(source: Array, target: Array) -> None:
        for name in source.dtype.names or ():
            if source.dtype[name].names:
                copy(source[name], target[name])
            else:
                target[name] = source[name]

    noise = list(scans.readouts(VOLUME[None, :1]))
    for readout in noise:
        readout.set_flag(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    write_ismrmrd(noise, "adjustment")
    write_ismrmrd(scans.readouts(VOLUME[None]))
    with h5py.File("scan.h5", "r+") as file:
        usual = file["dataset/data"][()]
        records = np.zeros(len(usual), unusual(usual.dtype))
        copy(usual, records)
        file["study/first/data"], file["study/first/xml"] = records, np.bytes_(file["dataset/xml"][0])
    assert "`dataset`, `study/first`" in refusal("recon", "scan.h5", "--output", "out.npy")
    assert_close(recon("scan.h5", "--dataset", "/study/first", *IFFT)[0], IMAGES)
    with h5py.File("scan.h5", "r+") as file:
        del file["dataset"]
    assert_close(recon("scan.h5", *IFFT)[0], IMAGES)


def test_a_stored_stream_of_version_1_is_a_scan() -> None:
    Path("scan.mrd").write_bytes(serialize(scans.header((20, 17, 6), (20, 17, 6)), scans.readouts(VOLUME[None])))
    assert_close(recon("scan.mrd", *IFFT)[0], IMAGES)


@pytest.mark.parametrize(("options", "kind"), [((), "ImageFloat"), (("--uint16",), "ImageUint16")])
def test_marges_mrd_python_gets_its_volume_back_as_one_image(options: tuple[str, ...], kind: str) -> None:
    words = [str(COMMAND), "serve", "--stdio", *IFFT, *options]
    reply = subprocess.run(words, input=scans.mrd2(VOLUME), stdout=subprocess.PIPE, check=True).stdout
    with mrd.BinaryMrdReader(io.BytesIO(reply)) as reader:
        header: Any = reader.read_header()
        (item,) = reader.read_data()
    assert header.encoding[0].encoded_space.matrix_size.z == 20 and isinstance(item, getattr(mrd.StreamItem, kind))
    image: Any = item.value
    slope = float(image.meta["RescaleSlope"][0].value) if options else 1
    assert_close(image.data * slope, IMAGES[None])
    assert [path.value for path in image.meta["path"]] == ["ifft"] * 6
    assert list(image.head.field_of_view) == [40, 51, 30] and image.head.image_type == mrd.ImageType.MAGNITUDE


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

    assert_close(restored(planes), wanted)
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


def test_dicom_invents_no_directions() -> None:
    subject = mrd.SubjectInformationType(patient_id="B 2", patient_birthdate=datetime.date(1969, 12, 30))
    Path("scan.mrd").write_bytes(scans.mrd2(1e-7 * VOLUME, subject))
    run(COMMAND, "recon", "scan.mrd", "--output", "out.dcm", *IFFT)
    planes = valid_series("out.dcm")
    assert_close(restored(planes), 1e-7 * IMAGES)
    assert (planes[0].PatientID, planes[0].PatientBirthDate, planes[0].PixelSpacing) == ("B 2", "19691230", [3, 2])
    assert "ImageOrientationPatient" not in planes[0] and "ImagePositionPatient" not in planes[0]

    np.save("k.npy", VOLUME)
    run(COMMAND, "recon", "k.npy", "--output", "out.dcm")
    assert "PixelSpacing" not in valid_series("out.dcm")[0]
    run(COMMAND, "recon", "k.npy", "--output", "out.dcm", "--field-of-view", "34x60x24")
    last = valid_series("out.dcm")[-1]
    assert (last.PixelSpacing, last.SliceThickness, last.SliceLocation) == ([2, 3], 4, 20)
