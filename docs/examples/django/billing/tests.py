# Run these as shop_owner. That role is exempt, so Django can load fixtures and flush the tables.
# They need TransactionTestCase: a TestCase never commits, so a guard would never be checked.
from django.db import DatabaseError, connection
from django.test import TransactionTestCase

from .jobs import bill
from .locks import locks
from .models import Customer, Invoice


class BillingTests(TransactionTestCase):
    def setUp(self) -> None:
        Invoice.objects.create(customer=Customer.objects.create(name="Example"))
        # As the application's role, a write with no guard fails as it would in production.
        connection.cursor().execute("SET ROLE shop")

    def tearDown(self) -> None:
        # Django cannot drop the database while the client is connected, and its flush leaves runs.
        locks().close()
        locks.cache_clear()
        connection.cursor().execute(
            "RESET ROLE; SELECT lockfence.forget(name, run) FROM lockfence.runs"
        )

    def test_a_write_needs_the_lock(self) -> None:
        with self.assertRaisesMessage(DatabaseError, "fencing token"):
            Invoice.objects.update(billed_by="test")

    def test_billing(self) -> None:
        bill()
        self.assertEqual(Invoice.objects.get().billed_by, "django-worker")
