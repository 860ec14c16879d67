"""A camera on loopback: H.264 over RTSP and TCP, behind a password, in real time."""

import base64
import re
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import av

_DESCRIPTION = "v=0\r\ns=belt\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"


def encoded(pictures, rate):
    """Each frame's NAL units, which are small enough for one packet each."""
    encoder = av.CodecContext.create("libx264", "w")
    (encoder.width, encoder.height), encoder.pix_fmt, encoder.framerate = pictures[0].size, "yuv420p", rate
    encoder.options = {"tune": "zerolatency", "preset": "ultrafast", "x264-params": "slice-max-size=1200:keyint=10"}
    frames = [av.VideoFrame.from_image(picture) for picture in pictures]
    for number, frame in enumerate(frames):
        frame.pts = number
    packets = [packet for frame in (*frames, None) for packet in encoder.encode(frame)]
    return [re.split(b"\0*\0\0\1", bytes(packet))[1:] for packet in packets]


def self_signed(path, name):
    """Write a certificate and its key, as a camera makes its own."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    command = ["openssl", "req", "-x509", *key, "-subj", "/CN=camera", "-addext", f"subjectAltName={name}"]
    path.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return path


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while request := b"".join(iter(self._line, b"")).decode():
                self._answer(request)

    def _line(self):
        return b"" if (line := self.rfile.readline()) == b"\r\n" else line

    def _answer(self, request):
        self.server.requests.append(request)
        method, status, body = request.split()[0], "200 OK", ""
        headers = [re.search(r"CSeq: \d+", request)[0], "Session: 1"]
        if base64.b64encode(self.server.login.encode()).decode() not in request:
            status, method, headers = "401 Unauthorized", "", [headers[0], 'WWW-Authenticate: Basic realm="belt"']
        elif method == "DESCRIBE":
            body, headers = _DESCRIPTION, [headers[0], "Content-Type: application/sdp"]
        elif method == "SETUP":
            headers.append("Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
        lines = [f"RTSP/1.0 {status}", *headers, f"Content-Length: {len(body)}", "", body]
        self.wfile.write("\r\n".join(lines).encode())
        if method == "PLAY":
            self._play()

    def _play(self):
        server, started, sequence = self.server, time.monotonic(), count()
        server.plays += 1
        for number, shown in enumerate(next(server.unpaced, ()) if server.unpaced else range(len(server.frames))):
            units = server.frames[shown % len(server.frames)]
            if not server.unpaced:
                time.sleep(max(0, started + number / server.rate - time.monotonic()))
            for at, unit in enumerate(units, 1):
                marker, stamp = 128 * (at == len(units)), 90_000 * number // server.rate
                packet = struct.pack("!BBHII", 128, 96 | marker, next(sequence) % 2**16, stamp % 2**32, 1) + unit
                self.wfile.write(struct.pack("!cBH", b"$", 0, len(packet)) + packet)
        self.connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def camera(pictures, login, rate=10, tls=None, unpaced=None):
    """It plays the pictures to each client, and then hangs up. `tls` is a file with its certificate and key.

    `unpaced` gives each client in turn some numbers of the looped pictures, which are sent as fast as they are read.
    """
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Session) as server:
        server.requests, server.unpaced = [], unpaced
        if tls:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tls)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.frames, server.rate, server.login, server.plays = encoded(pictures, rate), rate, login, 0
        server.daemon_threads, server.host = True, f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
