from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models


class Company(models.Model):
    name = models.CharField(primary_key=True, max_length=100)
    daily_cap = models.IntegerField()


class User(AbstractBaseUser):
    name = models.CharField(unique=True, max_length=100)
    company = models.ForeignKey(Company, models.PROTECT)
    is_manager = models.BooleanField()

    USERNAME_FIELD = "name"
    objects = BaseUserManager()


class Order(models.Model):
    company = models.ForeignKey(Company, models.PROTECT)
    cents = models.IntegerField()
    refunded = models.IntegerField(default=0)


class Refund(models.Model):
    order = models.ForeignKey(Order, models.PROTECT)
    cents = models.IntegerField()
