from django.db import connection, transaction

from .locks import locks
from .models import Invoice


def bill() -> None:
    with locks().hold("billing") as lock, transaction.atomic():
        lock.guard(connection)
        Invoice.objects.filter(billed_by="").update(billed_by="django-worker")
