"""The account as a resource. It is in whichever subscription and resource group a request names."""

from starlette.responses import JSONResponse, Response

from batchyard.api.http.request import ApiRequest

MANAGEMENT_HOST = "management.azure.com"

_LOCATION = "local"


def resource_id(request: ApiRequest, kind: str = "Microsoft.Batch/batchAccounts") -> str:
    group = "/subscriptions/{subscription}/resourceGroups/{group}".format_map(request.http.path_params)
    return f"{group}/providers/{kind}/{request.account}"


async def get_account(request: ApiRequest) -> Response:
    asked = request.headers["host"]
    is_fixed_name = asked.lower().partition(":")[0] == MANAGEMENT_HOST
    properties = {
        "accountEndpoint": f"{request.account}.{_LOCATION}.batch.azure.com" if is_fixed_name else asked,
        "provisioningState": "Succeeded",
        "poolAllocationMode": "BatchService",
        "allowedAuthenticationModes": ["SharedKey", "AAD", "TaskAuthenticationToken"],
        "autoStorage": {"storageAccountId": resource_id(request, "Microsoft.Storage/storageAccounts")},
    }
    resource = {"id": resource_id(request), "name": request.account, "type": "Microsoft.Batch/batchAccounts"}
    return JSONResponse(resource | {"location": _LOCATION, "properties": properties})
