"""What each organization believes. `run.py` makes the keys, and the file that Acme publishes."""

import os

from depute.auth import Signed
from depute.trust import Principal, Trust

# The cards of all three agents count, and chains that begin with Acme's buyer.
acme = Principal("acme", "buyer.jwks", scopes=["orders:write", "shipments:write"])
partners = Trust(keys=["buyer.jwks", "seller.jwks", "warehouse.jwks"], principals=[acme])
signed = Signed(partners)

SELLER, WAREHOUSE = os.environ["SELLER_URL"], os.environ["WAREHOUSE_URL"]
