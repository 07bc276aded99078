"""A web server that keeps a buffer from every request."""

import http.server

sessions = []


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        scratch = bytearray(1 << 20)
        sessions.append(bytearray(256 << 10))  # leaks
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(scratch[:2])

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print("port", server.server_address[1], flush=True)
server.serve_forever()
