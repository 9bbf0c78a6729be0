"""Compares each token on stdin with what AWS's signer gives for the same second, and prints its key's id.

Usage: msk_tokens.py REGION. Dummy keys follow from their id, as in msk_iam.rs. Nothing is sent anywhere.
"""

import base64
import sys
from datetime import datetime
from unittest import mock
from urllib.parse import parse_qs, urlparse

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer
from botocore.credentials import Credentials


def main() -> None:
    for ours in sys.stdin.read().split():
        query = parse_qs(urlparse(base64.urlsafe_b64decode(ours + "==").decode()).query)
        key = query["X-Amz-Credential"][0].split("/")[0]
        keys = Credentials(key, f"s3cret/{key}", f"s3cret+session/{key}=" if key.startswith("ASIA") else None)
        now = datetime.strptime(query["X-Amz-Date"][0], "%Y%m%dT%H%M%S%z")
        with (
            mock.patch("botocore.auth.get_current_datetime", return_value=now),
            mock.patch.object(signer, "__get_user_agent__", return_value=query["User-Agent"][0]),
        ):
            theirs, _ = getattr(signer, "__construct_auth_token")(sys.argv[1], keys)
        if ours != theirs:
            sys.exit(f"the tokens differ:\n{ours}\n{theirs}")
        print(key)


main()
