# The token's column stays out of the model: save() would write back the token that it read.
from django.db import models


class Customer(models.Model):
    name = models.TextField()


class Invoice(models.Model):
    customer = models.ForeignKey(Customer, on_delete=models.CASCADE)
    billed_by = models.TextField(blank=True)
