<annotation><size><width>96</width><height>64</height></size>
<object><name>cat</name><difficult>0</difficult><bndbox><xmin>11</xmin><ymin>9</ymin><xmax>40</xmax><ymax>30</ymax></bndbox></object>
<object><name>dog</name><difficult>0</difficult><bndbox><xmin>51</xmin><ymin>21</ymin><xmax>90</xmax><ymax>60</ymax></bndbox></object>
</annotation>