# From the repository's root: docker build -t orders:dev -f examples/orders/Dockerfile .
FROM python:3.13-slim
COPY clients/python /client
COPY examples/orders/requirements.txt examples/orders/orders.py /app/
RUN pip install --no-cache-dir --quiet /client -r /app/requirements.txt
ENV HOST=0.0.0.0
USER 1000
CMD ["python", "/app/orders.py"]
