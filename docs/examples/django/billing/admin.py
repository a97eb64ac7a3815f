# A person who edits a row is a writer too, and holds the lock for the length of the request.
# So does one who deletes a customer, because that deletes invoices.
from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.db import connection, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.decorators import method_decorator

from lockfence import Busy, LockLost

from .locks import locks
from .models import Customer, Invoice


def holding_billing(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    def locked_view(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method != "POST":
            return view(request, *args, **kwargs)
        try:
            with locks().hold("billing", wait=2) as lock, transaction.atomic():
                lock.guard(connection)
                return view(request, *args, **kwargs)
        except (Busy, LockLost):
            list(messages.get_messages(request))  # drops any news of a change that did not commit
            messages.error(request, "Billing is running. Check your change, and try again later.")
            return HttpResponseRedirect(request.get_full_path())

    return locked_view


@admin.register(Customer, Invoice)
@method_decorator(holding_billing, name="changeform_view")
@method_decorator(holding_billing, name="changelist_view")
@method_decorator(holding_billing, name="delete_view")
class BillingAdmin(admin.ModelAdmin):
    pass
