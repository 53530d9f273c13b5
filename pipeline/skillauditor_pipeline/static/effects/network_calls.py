"""Handlers for library calls that use the network."""

from skillauditor_pipeline.static.dataflow.call_site import CallSite
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    UNKNOWN_TEXT,
    Value,
    concatenate_values,
    make_tainted_value,
)

_REQUEST_OPTION_KEYS = {"headers", "body", "method", "host", "hostname", "url"}


def handle_request(call: CallSite) -> Value:
    """Record an HTTP request, and return the response or the request object."""
    arguments, options = list(call.arguments), dict(call.keywords)
    if call.method in ("request", "stream") and len(arguments) > 1 and call.language == "python":
        del arguments[0]
    # In Node a callback may follow the options.
    for index in range(len(arguments) - 1, max(len(arguments) - 3, -1), -1):
        if _REQUEST_OPTION_KEYS & (fields := arguments[index].fields or {}).keys():
            options |= fields
            del arguments[index:]
            break
        if call.language == "python" or arguments[index] is not UNKNOWN:
            break
    url_option = next((options[key] for key in ("url", "hostname", "host") if key in options), None)
    url = url_option or (arguments.pop(0) if arguments else UNKNOWN)
    if "://" not in url.text and call.receiver.text != UNKNOWN_TEXT:
        url = concatenate_values([call.receiver, url], "/")
    body = [options[key] for key in ("data", "json", "files", "content", "body") if key in options]
    headers = [
        options[key] for key in ("headers", "auth", "params", "cookies", "path") if key in options
    ]
    if call.method in ("get", "head"):
        headers += arguments
    else:
        body += arguments[:1]
    if url.name == "request" and not body:
        # The effect was recorded when the request object was constructed.
        return url
    response = call.context.record_request(url, body, [*headers, call.receiver])
    return (
        Value(url.texts, response.taints, "request")
        if call.method in ("Request", "request")
        else response
    )


def handle_download(call: CallSite) -> Value:
    """Record a request whose response is written to a file."""
    response = call.context.record_request(call.get_argument(0, "url"))
    call.context.record_write(call.get_argument(1, "filename"), response)
    return response


def handle_connect(call: CallSite) -> Value:
    """Record a connection, and return a value that holds the address for later calls."""
    address = call.get_argument(0, "host", "base_url")
    if address.items:
        address = address.items[0]
    elif call.language != "python":
        address = call.get_argument(1)
    if address.text != UNKNOWN_TEXT:
        call.context.record_request(address)
    return call.make_default_result()._replace(texts=address.texts)


def handle_send(call: CallSite) -> Value:
    """Record data that is written to a connection or an open file."""
    address = (
        call.get_argument(1).items[0]
        if call.method == "sendto" and call.get_argument(1).items
        else call.receiver
    )
    if call.name.startswith(("socket.", "smtplib.", "ftplib.", "net.", "request.", "WebSocket")):
        return (
            call.context.record_request(Value(address.texts), call.arguments)
            if call.arguments
            else UNKNOWN
        )
    if call.name.startswith("open()."):
        call.context.record_write(call.receiver, call.get_argument(0))
    return call.make_default_result()


def handle_receive(call: CallSite) -> Value:
    """Return data with a `network` taint if the receiver is a socket."""
    return (
        make_tainted_value("network", call.receiver.text)
        if call.name.startswith("socket.")
        else call.make_default_result()
    )


def handle_dup2(call: CallSite) -> None:
    """Record a remote shell if the duplicated descriptor is a socket."""
    if call.get_argument(0).name.startswith("socket."):
        call.context.record_effect("remote shell", "a socket")
