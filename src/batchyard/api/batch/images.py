"""The images that programs written for Azure look up before they make a pool. A pool's image has no effect."""

from typing import NamedTuple

from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_of, page_reply
from batchyard.api.http.replies import Json
from batchyard.api.http.request import ApiRequest
from batchyard.odata import properties
from batchyard.odata.expressions import matches


class _Image(NamedTuple):
    publisher: str
    offer: str
    sku: str
    agent: str
    capabilities: tuple[str, ...] = ()

    @property
    def filterable(self) -> dict[str, str]:
        system = "windows" if self.agent == _WINDOWS else "linux"
        return {"nodeAgentSKUId": self.agent, "osType": system, "verificationType": "verified"}


_UBUNTU_18, _UBUNTU_20, _UBUNTU_22, _UBUNTU_24 = (f"batch.node.ubuntu {year}.04" for year in (18, 20, 22, 24))
_WINDOWS = "batch.node.windows amd64"
_DOCKER = ("DockerCompatible",)

_IMAGES = (
    _Image("almalinux", "almalinux", "8-gen1", "batch.node.el 8"),
    _Image("almalinux", "almalinux", "9-gen1", "batch.node.el 9"),
    _Image("canonical", "0001-com-ubuntu-server-focal", "20_04-lts", _UBUNTU_20),
    _Image("canonical", "0001-com-ubuntu-server-focal", "20_04-lts-gen2", _UBUNTU_20),
    _Image("canonical", "0001-com-ubuntu-server-jammy", "22_04-lts", _UBUNTU_22),
    _Image("canonical", "0001-com-ubuntu-server-jammy", "22_04-lts-gen2", _UBUNTU_22),
    _Image("canonical", "ubuntu-24_04-lts", "server", _UBUNTU_24),
    _Image("canonical", "ubuntu-24_04-lts", "server-gen1", _UBUNTU_24),
    _Image("canonical", "ubuntuserver", "18.04-lts", _UBUNTU_18),
    _Image("debian", "debian-12", "12", "batch.node.debian 12"),
    _Image("microsoft-azure-batch", "ubuntu-server-container", "20-04-lts", _UBUNTU_20, _DOCKER),
    _Image("microsoft-dsvm", "ubuntu-hpc", "2204", _UBUNTU_22, _DOCKER),
    _Image("microsoft-dsvm", "ubuntu-hpc", "2404", _UBUNTU_24, _DOCKER),
    *(
        _Image("microsoftwindowsserver", "windowsserver", f"{year}-datacenter{edition}", _WINDOWS)
        for year in (2016, 2019, 2022, 2025)
        for edition in ("", "-smalldisk")
    ),
    _Image("microsoftwindowsserver", "windowsserver", "2019-datacenter-core", _WINDOWS),
    _Image("microsoftwindowsserver", "windowsserver", "2022-datacenter-core", _WINDOWS),
)
_PROPERTIES = ("imageReference", "nodeAgentSKUId", "osType", "verificationType", "capabilities")


async def list_images(request: ApiRequest) -> Response:
    query = list_query(request, properties.IMAGES)
    found = sorted((" ".join(image[:3]), image) for image in _IMAGES if matches(query.where, image.filterable))
    return page_reply(request, "supportedimages", page_of(found, query), _show, _PROPERTIES)


def _show(image: _Image) -> Json:
    reference = {"publisher": image.publisher, "offer": image.offer, "sku": image.sku, "version": "latest"}
    capabilities = {"capabilities": image.capabilities} if image.capabilities else {}
    return {"imageReference": reference, **image.filterable, **capabilities}
