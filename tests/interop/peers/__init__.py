"""One folder to an implementation, each with the same agent and the same caller.

An agent prints its loopback origin, then serves every binding and version that it has. The first
word of a message says what it does:

    echo TEXT     returns the text
    count N MS    streams the chunks "0,", "1,"... of one artifact, that many milliseconds apart
    ask           asks "Who is there?", then returns "Hello, ANSWER"
    hex           returns the bytes of the message's file, in hexadecimal
    bytes         returns the bytes 0 to 255 as the file é.png, of type image/png
    mirror        returns the message's file as it came
    wait          works until it is canceled

A caller reads one order a line: `{"url", "binding", "version", "operation", "request"}`. It makes
that call with its implementation's client, and prints `{"results": [...]}` or `{"error": "..."}`.
Operations, requests and results are those of 1.0, in ProtoJSON, whichever version crosses the wire.
"""
