"""Certificates as an operator makes them by hand."""

import ssl
import subprocess


def make_plain_authority(folder, host, monkeypatch):
    """Writes ca.pem, server.pem and server.key, and makes Python's checks as strict as they are from 3.13 on."""
    key = ["-newkey", "rsa:2048", "-nodes", "-x509", "-days", "2"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName=DNS:{host}"]
    for name, more in (("ca", []), ("server", signed)):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        subprocess.run(["openssl", "req", *key, *files, *more], cwd=folder, check=True, capture_output=True)
    create = ssl.create_default_context

    def strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
