from django.db import models
from django.urls import reverse


class Category(models.Model):
    name = models.CharField(max_length=100)

    def __str__(self):
        return self.name


class Product(models.Model):
    category = models.ForeignKey(Category, models.PROTECT)
    name = models.CharField(max_length=200)
    description = models.TextField()
    price = models.DecimalField(max_digits=8, decimal_places=2)
    kilograms = models.FloatField()

    def get_absolute_url(self):
        return reverse("product", args=[self.pk])


class Review(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, related_name="reviews")
    stars = models.PositiveSmallIntegerField()
    text = models.TextField()
    written = models.DateTimeField(auto_now_add=True)


class Order(models.Model):
    product = models.ForeignKey(Product, models.PROTECT)
    email = models.EmailField()
    quantity = models.PositiveSmallIntegerField(default=1)
    coupon = models.CharField(max_length=40, blank=True)
    payment = models.CharField(max_length=200, editable=False)

    def get_absolute_url(self):
        return reverse("order", args=[self.pk])


class Receipt(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    text = models.TextField()
