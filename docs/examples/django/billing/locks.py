# One client for the process. It is made on first use, so that tests get the test database.
from functools import cache

from django.db import connection

import lockfence


@cache
def locks() -> lockfence.Client:
    return lockfence.Client(dbname=connection.settings_dict["NAME"])
